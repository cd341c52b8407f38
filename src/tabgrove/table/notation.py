"""Numbers and dates as people write them. Each reader raises ValueError for anything else."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

DECIMAL_MARKS, DATE_ORDERS = (".", ","), ("dmy", "mdy")
EITHER_MARK = ".,"  # the last of the two in a cell is its decimal mark

_CODES = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr\.?|zł|Kč"
_UNIT = rf"%|[A-Z]{{0,2}}[$€£¥₹₩₽₺₪฿₫元円]|{_CODES}"
_DECORATED = re.compile(
    r"(?:(?P<bound>[<>]=?|[≤≥~≈]) ?)?"
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<before>{_UNIT})? ?(?P<late_open>\()?(?P<late_sign>[-+])?"
    r"(?P<digits>[\d.,' ]*\d[.,]?(?:[eE][-+]?\d+)?)"
    rf" ?(?P<after>{_UNIT})?(?P<close>\))?(?P<minus>-)?(?P<or_more>\+)?"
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
    r" ?(?P<utc>z|utc|gmt)?(?P<zone>[-+]\d\d:?\d\d)?)?"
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
POSIX_FIRST_YEAR = 1969
_SERIAL, _SHEET_EPOCH = re.compile(r"[1-7]\d{4}(\.\d+)?"), datetime(1899, 12, 30)  # 1927 to 2119


def written_number(text: str, mark: str) -> float:
    """With that decimal mark, and any grouping, currency, percent sign or accountant's minus.

    A bound such as <5 lies half a unit of its last digit beyond the number.
    """
    found = _decorated(text)
    if mark == EITHER_MARK:
        mark = max(DECIMAL_MARKS, key=found["digits"].rfind)
    if not _DIGITS[mark].fullmatch(digits := found["digits"]):
        raise ValueError(text)
    plain = re.sub(rf"[^\deE+\-{mark}]", "", digits).replace(",", ".")
    is_negative = found["close"] or "-" in (found["sign"], found["late_sign"], found["minus"])
    is_percent, value = "%" in (found["before"], found["after"]), float(plain)
    if is_percent:
        value = value / 100 if "e" in plain.lower() else float(f"{plain}e-2")
    value = -value if is_negative else value
    if found["bound"] in ("<", ">") and "e" not in plain.lower():
        step = 0.5 * 0.1 ** (len(plain.partition(".")[2]) + 2 * is_percent)
        value += step if found["bound"] == ">" else -step
    return value


def is_bound(number: str) -> bool:
    """Tell whether a number is written as such as <5, ~5 or 90+."""
    return number.strip().startswith(tuple("<>≤≥~≈")) or number.strip().endswith("+")


def without_unit(text: str, unit: str) -> str:
    """Cut a word in lower case, such as "kg", from the end of a cell that has it in any case."""
    text = text.strip()
    return text[: -len(unit)].rstrip() if unit and text.lower().endswith(unit) else text


def unit_in(number: str) -> str | None:
    """Return a number's currency or percent sign."""
    found = _decorated(number)
    return found["before"] or found["after"]


def has_one_unit(texts: Sequence[str]) -> bool:
    """Dollars among euros, or 5 among percentages, are not one column of numbers."""
    found = [each for each in map(_decorated, texts) if each["digits"].strip("0.,")]
    units = {each["before"] or each["after"] for each in found}
    return len(units) <= 1 or ("%" not in units and len(units - {None}) == 1)


def written_date(text: str, order: str, first_year: int | None = None) -> datetime:
    """`order` matters only for such as 01/02/2024, and `first_year` for years of two digits."""
    if _ISO.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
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
        first_year = first_year or POSIX_FIRST_YEAR
        year = first_year + (year - first_year) % 100
    hour = _hour(int(parts["H"] or 0), parts["half"])
    moment = datetime(year, month, int(parts.get("d") or 1), hour, int(parts["M"] or 0))
    if parts["zone"] or parts["utc"]:
        moment = moment.replace(tzinfo=datetime.strptime(parts["zone"] or "Z", "%z").tzinfo)
    try:
        return moment + timedelta(seconds=float(parts["S"] or 0))
    except OverflowError:
        raise ValueError(text) from None


def has_short_year(text: str, day: datetime) -> bool:
    return f"{day.year:04}" not in text and f"{day.year:04}" not in unicodedata.normalize(
        "NFKC", text
    )


def is_serial(text: str) -> bool:
    """Tell whether it could be a date of a spreadsheet that has lost its format."""
    return _SERIAL.fullmatch(text) is not None


def sheet_date(text: str, order: str, first_year: int | None = None) -> datetime:
    """Like `written_date`, for a column of dates in which some cells may be serial numbers."""
    if is_serial(text):
        return _SHEET_EPOCH + timedelta(seconds=round(86_400 * float(text)))
    return written_date(text, order, first_year)


def formatted_date(text: str, form: str) -> datetime:
    """Read a format of `strptime`. A week, "%G%V", starts on its Monday."""
    return datetime.strptime(*((f"{text}1", f"{form}%u") if form == "%G%V" else (text, form)))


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
