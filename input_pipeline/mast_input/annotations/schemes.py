"""The classroom paper's three label schemes."""

from collections.abc import Sequence

SCHEMES = {
    9: ("o", "a", "l", "iq", "ia", "sq", "sa", "s", "g"),
    5: ("ist", "stu", "grp", "sil", "oth"),
    4: ("sgl", "grp", "sil", "oth"),
}
_COARSER = {
    **dict.fromkeys(("a", "l", "iq", "ia"), "ist"),
    **dict.fromkeys(("sq", "sa"), "stu"),
    **dict.fromkeys(("ist", "stu"), "sgl"),
    "g": "grp",
    "s": "sil",
    "o": "oth",
}
SINGLE, MULTIPLE, NO_VOICE = "single voice", "multiple voices", "no voice"
TEACHER, STUDENT, GROUP = "teacher", "student", "group"
MEANINGS = {
    "o": "other",
    "a": "announcement",
    "l": "lecture",
    "iq": "instructor asks",
    "ia": "instructor answers",
    "sq": "student asks",
    "sa": "student answers",
    "s": "silence",
    "g": "group work",
    "ist": "instructor",
    "stu": "student",
    "grp": "group work",
    "sil": "silence",
    "oth": "other",
    "sgl": SINGLE,
}


def classes_of(scheme: int) -> dict[str, str]:
    """The class in `scheme` of each of its own codes, and of each code of a finer scheme."""
    found = {}
    for code in MEANINGS:
        name = code
        while name and name not in SCHEMES[scheme]:
            name = _COARSER.get(name, "")
        if name:
            found[code] = name
    return found


def scheme_of(labels: Sequence[str]) -> int:
    """The coarsest scheme that holds all the labels, or 0."""
    codes = {label.casefold() for label in labels}
    return min((size for size, names in SCHEMES.items() if codes <= set(names)), default=0)
