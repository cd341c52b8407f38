"""Numbers and dates as people write them. Each reader raises ValueError for anything else."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

DECIMAL_MARKS, DATE_ORDERS = (".", ","), ("dmy", "mdy")

_CODES = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr\.?|zł|Kč"
_UNIT = rf"%|[A-Z]{{0,2}}[$€£¥₹₩₽₺₪฿₫元円]|{_CODES}"
_DECORATED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<before>{_UNIT})? ?(?P<late_open>\()?(?P<late_sign>[-+])?"
    r"(?P<digits>[\d.,' ]*\d[.,]?(?:[eE][-+]?\d+)?)"
    rf" ?(?P<after>{_UNIT})?(?P<close>\))?(?P<minus>-)?"
)
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?P<by>[{other}' ])(\d{{3}}(?P=by))*\d{{3}}|[1-9]\d?(,\d\d)+,\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_SAME = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")

_MONTH_NAMES = (
    "january januar janvier enero gennaio janeiro januari jänner",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mars marzo março maart mrz",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, None)
    if name[:length] != "jui"  # June or July
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_NAME, _ORDINAL = r"(?P<m>[^\W\d]{3,10})\.?", r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_DAYS = (
    r"(?P<y>\d{4}) ?[-/.年년] ?(?P<m>\d\d?) ?[-/.月월] ?(?P<d>\d\d?)[日일.]?",
    rf"(?P<y>\d{{4}})\.?[- ]{_NAME}[- ](?P<d>\d\d?)\.?",
    r"(?P<d>\d\d?)\. ?(?P<m>\d\d?)\. ?(?P<y>\d{4})",  # with dots, the day always comes first
    r"(?P<d>\d\d)\.(?P<m>\d\d)\.(?P<y>\d\d)",
    r"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<y>\d{4}|\d\d)",
    r"(?P<a>\d\d?)-(?P<b>\d\d?)-(?P<y>\d{4}|\d\d)",
    rf"{_ORDINAL}\.?[-/ ]?(?:de )?{_NAME},?[-/ ]?(?:de )?(?P<y>\d{{4}}|\d\d)",
    rf"{_NAME}[-/ ]{_ORDINAL},?[-/ ](?P<y>\d{{4}})",
    rf"{_NAME}[-/ ](?P<y>\d{{4}})",
)
_TIME = (
    r"(?:(?:,? |t|:)(?P<H>\d\d?)[:.](?P<M>\d\d)(?:[:.](?P<S>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d:?\d\d)?)?"
)
_DATES = [re.compile(_WEEKDAY + day + _TIME) for day in _DAYS]
_YEAR = r"(?P<y>(?:18|19|20)\d\d)"
_PERIODS = (
    rf"{_YEAR}(?:[-/]|-?m)(?P<m>\d\d)",
    rf"{_YEAR}[年년] ?(?P<m>\d\d?)[月월]",
    rf"(?P<m>\d\d)[-/]{_YEAR}",
    rf"{_YEAR}[- ]?q(?P<quarter>[1-4])",
    rf"q(?P<quarter>[1-4])[-/ ]{_YEAR}",
    rf"{_YEAR}-?w(?P<week>\d\d)",
)
_DATES += map(re.compile, _PERIODS)
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?")
_LAST_SHORT_YEAR = 68  # as in POSIX: 69 is 1969


def written_number(text: str, mark: str) -> float:
    """With that decimal mark, and any grouping, currency, percent sign or accountant's minus."""
    found = _decorated(text)
    if not _DIGITS[mark].fullmatch(digits := found["digits"]):
        raise ValueError(text)
    plain = re.sub(rf"[^\deE+\-{mark}]", "", digits).replace(",", ".")
    if "%" in (found["before"], found["after"]):
        value = float(plain) / 100 if "e" in plain.lower() else float(f"{plain}e-2")
    else:
        value = float(plain)
    is_negative = found["close"] or "-" in (found["sign"], found["late_sign"], found["minus"])
    return -value if is_negative else value


def has_one_unit(texts: Sequence[str]) -> bool:
    """Dollars among euros, or 5 among percentages, are not one column of numbers."""
    found = [each for each in map(_decorated, texts) if each["digits"].strip("0.,")]
    units = {each["before"] or each["after"] for each in found}
    return len(units) <= 1 or ("%" not in units and len(units - {None}) == 1)


def written_date(text: str, order: str) -> datetime:
    """`order` matters only for such as 01/02/2024. A moment with a time zone is moved to UTC."""
    if _ISO.match(text):
        try:
            return in_utc(datetime.fromisoformat(text))
        except ValueError:
            pass
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    parts = next((found.groupdict() for form in _DATES if (found := form.fullmatch(text))), None)
    if parts is None:
        raise ValueError(text)
    if "H" not in parts:
        return _start_of_period(parts)
    if "a" in parts:
        parts[order[0]], parts[order[1]] = parts["a"], parts["b"]
    year, month = int(parts["y"]), _MONTHS.get(parts["m"]) or int(parts["m"])
    if len(parts["y"]) == 2:
        year += 2000 if year <= _LAST_SHORT_YEAR else 1900
    hour = _hour(int(parts["H"] or 0), parts["half"])
    moment = datetime(year, month, int(parts.get("d") or 1), hour, int(parts["M"] or 0))
    zone = parts["zone"] or "+0000"
    ahead = timedelta(hours=int(zone[:3]), minutes=int(zone[0] + zone[-2:]))
    try:
        return moment + timedelta(seconds=float(parts["S"] or 0)) - ahead
    except OverflowError:
        raise ValueError(text) from None


def _start_of_period(parts: dict[str, str]) -> datetime:
    year = int(parts["y"])
    if "week" in parts:
        return datetime.fromisocalendar(year, int(parts["week"]), 1)
    return datetime(year, int(parts.get("m") or 3 * int(parts["quarter"]) - 2), 1)


def clock_seconds(text: str) -> float:
    """A time of day, or a duration, as hours and minutes."""
    if (found := _CLOCK.fullmatch(text.strip().lower())) is None:
        raise ValueError(text)
    return 3600 * _hour(int(found[1]), found[4]) + 60 * int(found[2]) + float(found[3] or 0)


def in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def readings(
    texts: Sequence[str], read: Callable[[str, str], Any], notations: Sequence[str]
) -> dict[str, list[Any]]:
    """The values under each notation that fits every text. Where all agree, the key is ""."""
    found = {}
    for notation in notations:
        try:
            found[notation] = [read(text, notation) for text in texts]
        except ValueError:
            continue
    values = list(found.values())
    return {"": values[0]} if len(values) == 2 and values[0] == values[1] else found


def _decorated(text: str) -> re.Match[str]:
    found = _DECORATED.fullmatch(unicodedata.normalize("NFKC", text).translate(_SAME).strip())
    if found is None or bool(found["open"] or found["late_open"]) != bool(found["close"]):
        raise ValueError(text)
    return found


def _hour(hour: int, half: str | None) -> int:
    return hour if half is None else hour % 12 + 12 * (half == "pm")
