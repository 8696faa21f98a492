"""Which groups of a training split validate: a fraction of each class, or one of several folds.

Groups go in the order of their pictures' digests, so no seed or file name changes the choice.
"""

from collections import Counter, defaultdict

import numpy as np

from ..errors import require
from .groups import Links

Tally = dict[int, Counter[int]]  # for each group, its number of different pictures in each class, or with each tag
UNGROUP = "To ignore the given groups, add --data.group_column none, and no --data.group_pattern."


def tally(links: Links, groups: np.ndarray) -> tuple[Tally, Counter[int]]:
    """(each group's pictures, each class's). Copies count once."""
    by_group, sizes = defaultdict[int, Counter[int]](Counter), Counter[int]()
    entries = zip(links.images, groups.tolist(), links.strata, strict=True)
    pictures = {(picture, label, group): strata for (label, picture), group, strata in entries}
    for (_, _, group), strata in sorted(pictures.items()):
        by_group[group].update(strata)
        sizes.update(strata)
    return by_group, sizes


def hold_out(links: Links, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """(a mask of about `fraction` of each class, the groups that it keeps whole)."""
    groups = links.groups
    by_group, sizes = tally(links, groups)
    quotas = {label: min(max(round(fraction * size), 1), size - 1) for label, size in sizes.items()}
    most = {label: max(size // 2, quotas[label]) for label, size in sizes.items()}
    target, held, chosen = sum(quotas.values()), Counter[int](), set[int]()

    def fits(counts: Counter[int]) -> bool:
        return all(held[label] + count <= most[label] for label, count in counts.items())

    # Found groups are cut only in classes with too few of a usable size, and only if much would be missing.
    usable = Counter[int]()
    for counts in by_group.values():
        usable.update(counts if fits(counts) and counts.total() <= 1.5 * target else {})
    lacking = Counter(quotas) - usable
    if lacking.total() > target / 5:
        groups = links.cut([min(map(quotas.__getitem__, lacking.keys() & own), default=np.inf) for own in links.strata])
        by_group = tally(links, groups)[0]

    def nears_each_quota(counts: Counter[int]) -> bool:
        return all(held[label] + count / 2 < quotas[label] for label, count in counts.items())

    def brings_a_rare_class(counts: Counter[int]) -> bool:
        is_wanted = any(not held[label] and count / 2 < quotas[label] for label, count in counts.items())
        return is_wanted and counts.total() <= max(target / 2, len(counts))

    def nears_the_total(counts: Counter[int]) -> bool:
        return any(held[label] < quotas[label] for label in counts) and counts.total() / 2 < missing

    def brings_a_second_class(counts: Counter[int]) -> bool:
        return len(held) < 2 and not counts.keys() <= held.keys()

    missing, smallest_first = target, sorted(by_group, key=lambda group: by_group[group].total())
    # A rare tag comes first, or the frequent ones that it is seen with would have filled their quotas.
    rarest_first = sorted(by_group, key=lambda group: min(sizes[label] for label in by_group[group]))
    for is_wanted, order in [
        (nears_each_quota, rarest_first),
        (brings_a_rare_class, smallest_first),
        (nears_the_total, list(by_group)),
        (brings_a_second_class, smallest_first),
    ]:
        for group in order:
            if is_wanted(counts := by_group[group]) and fits(counts) and group not in chosen:
                chosen.add(group)
                held.update(counts)
                missing -= counts.total()
    require(chosen or not target, f"No group can be held out: each has most of some class. {UNGROUP}")
    return np.isin(groups, list(chosen)), groups


def assign_folds(links: Links, folds: int) -> tuple[np.ndarray, np.ndarray]:
    """(each image's fold from 1, the groups that it keeps whole). The folds get about equal parts of each class."""
    sizes = Counter(label for own in links.strata for label in own)
    groups = links.cut([min(len(links.images) / folds, *(sizes[label] / 2 for label in own)) for own in links.strata])
    by_group, sizes = tally(links, groups)
    require(len(by_group) >= folds, f"The training images form {len(by_group)} groups: too few for {folds} folds.")
    filled, totals, fold_of = [Counter[int]() for _ in range(folds)], [0] * folds, np.zeros(len(groups), int)
    for group, counts in sorted(by_group.items(), key=lambda entry: -entry[1].total()):
        crowding = [sum(count * fold[label] / sizes[label] for label, count in counts.items()) for fold in filled]
        *_, emptiest = min(zip(crowding, totals, range(folds), strict=True))
        filled[emptiest].update(counts)
        totals[emptiest] += counts.total()
        fold_of[group] = emptiest + 1
    return fold_of[groups], groups
