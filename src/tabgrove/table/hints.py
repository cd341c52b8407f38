"""What a column's name says about it. A name alone never decides: the cells must agree."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][a-zß-ÿ]*|\d+")
_NUMBER = r"id|uuid|guid|key|no|nr|num|number|nummer"
_PEOPLE = (
    "account|acct|applicant|borrower|buyer|client|cust|customer|donor|employee|emp|guest|household|"
    "individual|kunde|kunden|member|participant|passenger|patient|person|policyholder|respondent|"
    "student|subject|subscriber|user|visitor|worker"
)
_PERSON = re.compile(
    rf"(.* )?({_PEOPLE})( ?({_NUMBER}|name|code|ref|hash))?"
    r"|(.* )?((first|last|full|family|given|nick|sur) ?name|ssn|mrn|iban|passport|login|address)"
    rf"( ?({_NUMBER}))?|id|uid|pid|id ({_PEOPLE})"
)
_KEY = re.compile(r"(.* )?(id|uuid|guid)|id .*")
_PHONE = re.compile(
    r"(.* )?((cell|tele)?phone|tel|telefone?|teléfono|téléphone|mobile|cell|fax|msisdn|contact)"
    rf"( ?({_NUMBER}))?( \d)?"
)
_TIME = re.compile(r"(.* )?(t|time|timestamp|date|day|week|month|quarter|year|period|step)( .*)?")
_DATE = re.compile(
    r"(?!.* to date)((.* )?(date|datum|fecha|dob)|date (of )?\w+)"
)  # not sales to date
_BIRTH = re.compile(r".*(birth|born|\bdob\b|geburt|naissance|nacimiento).*")


def names_person(name: str) -> bool:
    """Tell whether it is a name such as "customer_id", "PatientNo" or "surname"."""
    return _matches(_PERSON, name)


def names_key(name: str) -> bool:
    """Tell whether it is a name such as "order_id", which may be about anything."""
    return _matches(_KEY, name)


def names_phone(name: str) -> bool:
    return _matches(_PHONE, name)


def names_time(name: str) -> bool:
    return _matches(_TIME, name)


def names_date(name: str) -> bool:
    return _matches(_DATE, name)


def names_birth(name: str) -> bool:
    return _matches(_BIRTH, name)


def _matches(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(" ".join(_WORD.findall(name[-200:])).lower()) is not None
