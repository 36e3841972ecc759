"""Which clips train, which select, and which only report."""

import dataclasses

import numpy as np

from mast_input.catalog import TEST, TRAIN, VALIDATION, Catalog, text_of
from mast_input.errors import InputError

Splits = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class SplitRule:
    """The keys of a config's `data` section that decide splits. A fold of -1 is unset."""

    seed: int = 0
    test_fold: int = -1
    validation_fold: int = -1
    folds: int = 0
    test_fraction: float = 0.2
    validation_fraction: float = 0.1
    subset: str = ""
    # A group (an instructor) stays on one side; or each lesson goes its own way; or the test
    # holds both whole groups and further lessons of the groups that train.
    split_by: str = "instructor"
    # For stacking: one of this many folds of the training rows takes the test's place.
    stack_folds: int = 0
    stack_fold: int = 0


def _units(catalog: Catalog) -> np.ndarray:
    """A key for each clip, shared by all that a recording, a group or a source ties together.

    The key is the unit's least digest, so no decoder's rounding can change what a seed draws.
    """
    component = np.unique(catalog.recordings, return_inverse=True)[1]
    for names in (catalog.groups, catalog.sources):
        if len(named := np.flatnonzero(names != b"")):
            from scipy import sparse

            name = np.unique(names[named], return_inverse=True)[1] + len(catalog)
            size = int(name.max()) + 1
            ties = sparse.coo_array((np.ones(len(name)), (component[named], name)), (size, size))
            component = sparse.csgraph.connected_components(ties, directed=False)[1][component]
            component = np.unique(component, return_inverse=True)[1]
    keys = np.full(component.max() + 1, np.iinfo(np.uint64).max)
    np.minimum.at(keys, component, catalog.digests)
    return keys[component]


def _shuffled(catalog: Catalog, rows: np.ndarray, seed: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's unit, and each unit's stratum. Units are numbered by stratum, then at random.

    A unit whose clips all have the same single label is in that label's stratum.
    """
    keys, unit = np.unique(_units(catalog)[rows], return_inverse=True)
    single = catalog.label_counts[rows] == 1
    label = np.full(len(rows), -1)
    label[single] = catalog.label_ids[catalog.label_offsets[rows[single]]]
    low, high = np.full(len(keys), len(catalog.classes)), np.full(len(keys), -1)
    np.minimum.at(low, unit, label)
    np.maximum.at(high, unit, label)
    strata = np.where(low == high, low, -1)
    order = np.random.default_rng(seed).permutation(len(keys))
    order = order[np.argsort(strata[order], kind="stable")]
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return rank[unit], strata[order]


def _draw(catalog: Catalog, rows: np.ndarray, fraction: float, seed: list[int]) -> np.ndarray:
    """Marks `fraction` of each stratum's units, and leaves every stratum at least one."""
    if not fraction or not len(rows):
        return np.zeros(len(rows), bool)
    unit, strata = _shuffled(catalog, rows, seed)
    _, first, sizes = np.unique(strata, return_index=True, return_counts=True)
    quota = np.minimum(np.diff(np.round(np.cumsum(sizes) * fraction), prepend=0), sizes - 1)
    if not quota.any():
        quota[sizes.argmax()] = min(1, sizes.max() - 1)
    return (np.arange(len(strata)) < np.repeat(first + quota, sizes))[unit]


def folds_of(catalog: Catalog, rule: SplitRule) -> np.ndarray:
    """The data's own folds or, if it has none, `rule.folds` drawn ones from 1. Else all -1."""
    if (catalog.folds >= 0).any() or not rule.folds:
        return catalog.folds
    unit, strata = _shuffled(catalog, np.arange(len(catalog)), [rule.seed, 2])
    if len(strata) < rule.folds:
        raise InputError(f"data.folds: {rule.folds} folds need that many groups of clips")
    return unit % rule.folds + 1


def _refuse_leaks(catalog: Catalog, splits: Splits) -> None:
    columns = {"": catalog.recordings, "group": catalog.groups, "source": catalog.sources}
    for one, other in ((TRAIN, TEST), (TRAIN, VALIDATION), (VALIDATION, TEST)):
        left, right = splits[one], splits[other]
        for kind, column in columns.items():
            shared, i, j = np.intersect1d(column[left], column[right], return_indices=True)
            for value, a, b in zip(shared, left[i], right[j], strict=True):
                pair = (
                    f"{catalog.name(a)} in the {one} split and {catalog.name(b)} in the"
                    f" {other} split"
                )
                if not kind:
                    same = "file" if catalog.digests[a] == catalog.digests[b] else "recording"
                    raise InputError(f"{pair} are the same {same}")
                if value:
                    raise InputError(
                        f"the {kind} {text_of(value)!r} is in the {one} and {other} splits:"
                        f" it has {pair}"
                    )


def kept_together(catalog: Catalog, rule: SplitRule) -> str:
    """What a drawn split keeps on one side, in words."""
    catalog, parts = catalog.spelt_alike(), []
    columns = {"source folders": catalog.sources, "recordings": catalog.recordings}
    if rule.split_by == "instructor":
        columns["groups"] = catalog.groups
    for kind, column in columns.items():
        sizes = np.unique(column[column != column.dtype.type()], return_counts=True)[1]
        if len(sizes := sizes[sizes > 1]):
            parts.append(f"{len(sizes):,} {kind} of {sizes.sum():,} clips")
    return ", and ".join(parts)


def is_presplit(catalog: Catalog) -> bool:
    return bool((catalog.splits != b"").any() or (catalog.folds >= 0).any())


def assign(catalog: Catalog, rule: SplitRule) -> Splits:
    """Uses the splits or folds that the data gives, and draws those that it lacks."""
    return assign_as_spelt(catalog.spelt_alike(), rule)


def assign_as_spelt(catalog: Catalog, rule: SplitRule) -> Splits:
    """`assign`, with each spelling of a name as a group or a source of its own."""
    apart = dataclasses.replace(catalog, groups=np.zeros(len(catalog), "S1"))
    grouped = apart if rule.split_by == "lesson" else catalog
    catalog = catalog if rule.split_by == "instructor" else apart
    rows, folds = np.arange(len(catalog)), folds_of(grouped, rule)
    present = np.unique(folds[folds >= 0]).tolist()
    for key in ("test_fold", "validation_fold"):
        if (fold := getattr(rule, key)) >= 0 and fold not in present:
            raise InputError(f"data.{key}: is {fold}, but the data's folds are {present or 'none'}")
    test, validation = (catalog.splits == name.encode() for name in (TEST, VALIDATION))
    if present and (rule.test_fold >= 0 or not test.any()):
        test_fold = rule.test_fold if rule.test_fold >= 0 else present[-1]
        if test.any():
            raise InputError("data.test_fold: the data has a test split of its own")
        if test_fold == rule.validation_fold:
            raise InputError(f"data.validation_fold: {test_fold} is the test fold")
        test = folds == test_fold
    elif not test.any() and not catalog.official:
        both = rule.split_by == "both" and len(np.unique(grouped.groups)) > 2
        share = rule.test_fraction / (1 + both)
        if both:
            test[~validation] = _draw(grouped, rows[~validation], share, [rule.seed, 3])
        free = ~validation & ~test
        test[free] = _draw(catalog, rows[free], share, [rule.seed, 0])
    if rule.validation_fold >= 0:
        validation = folds == rule.validation_fold
    validation &= ~test
    train = ~test & ~validation
    if rule.subset:
        train &= catalog.subsets == rule.subset.encode()
        if not train.any():
            raise InputError(f"data.subset: no training clip is in the {rule.subset!r} list")
    if not validation.any():
        validation[train] = _draw(catalog, rows[train], rule.validation_fraction, [rule.seed, 1])
    splits = {TRAIN: rows[train & ~validation], VALIDATION: rows[validation], TEST: rows[test]}
    if not catalog.official:
        _refuse_leaks(catalog, splits)
    if rule.stack_folds:
        unit, strata = _shuffled(catalog, splits[TRAIN], [rule.seed, 4])
        if not rule.stack_fold < rule.stack_folds <= len(strata):
            raise InputError(f"the training data cannot be cut into {rule.stack_folds} folds")
        out = unit % rule.stack_folds == rule.stack_fold
        splits |= {TRAIN: splits[TRAIN][~out], TEST: splits[TRAIN][out]}
    return splits


def with_unlabelled_training(catalog: Catalog, splits: Splits) -> Splits:
    """Unlabelled clips cannot be scored. They train, unless tied to a clip that is held out."""
    splits = dict(splits)
    held = np.concatenate([splits[VALIDATION], splits[TEST]])
    scored, spare = held[catalog.label_counts[held] > 0], held[catalog.label_counts[held] == 0]
    free = np.isin(catalog.splits[spare], [b"", TRAIN.encode()]) & (catalog.folds[spare] < 0)
    named = catalog.spelt_alike()
    for column in (catalog.recordings, named.groups, named.sources):
        tied = np.isin(column[spare], column[scored])
        free &= ~tied | (column[spare] == column.dtype.type())
    splits[TRAIN] = np.sort(np.concatenate([splits[TRAIN], spare[free]]))
    for name in VALIDATION, TEST:
        splits[name] = splits[name][catalog.label_counts[splits[name]] > 0]
    return splits


def named_sets(catalog: Catalog, rows: np.ndarray, trained: np.ndarray) -> Splits:
    """Parts of `rows` to report apart: the test sets that the data names, and instructors."""
    names = np.unique(catalog.subsets[rows])
    sets = {text_of(name): rows[catalog.subsets[rows] == name] for name in names if name}
    groups = catalog.spelt_alike().groups
    if len(trained) and (groups != b"").all():
        seen = np.isin(groups[rows], groups[trained])
        if seen.any() and not seen.all():
            sets |= {"seen_instructors": rows[seen], "unseen_instructors": rows[~seen]}
    return sets
