"""Whether the ranks of a data-parallel group share the data out between them."""

from collections.abc import Iterator, Mapping
from itertools import chain, combinations, pairwise

from ddp_repros.base import words
from ddp_repros.instack.watcher import LOW_INDICES
from ddp_repros.judge.traces.events import pieces
from ddp_repros.judge.traces.finding import Finding, Places, Results, Unchecked
from ddp_repros.judge.traces.loaders import Batch, Consumed, Pass
from ddp_repros.judge.traces.ranks import grouped_by

# Fewer batches or rows than these can be the same by chance.
_BATCHES, _ROWS = 3, 8
# A fault in sharding is the same on every rank, so the slower checks look at this many.
_FEW_RANKS = 8
_SHARD = "Give each rank its own share, as DistributedSampler does."
_ONE_SEED = "Shuffle with one seed and one epoch on every rank, and then take the rank's share."

Group = Mapping[int, Consumed]
# One loader's passes, by rank.
Loader = dict[int, list[Pass]]


def _loaders(group: Group) -> list[Loader]:
    """Those that every rank trains on."""
    training = {rank: consumed.training() for rank, consumed in group.items()}
    if len(set(map(len, training.values()))) > 1:
        return []
    return [dict(zip(training, passes, strict=True)) for passes in zip(*training.values(), strict=True)]


def _firsts(loader: Loader) -> dict[int, Pass]:
    return {rank: passes[0] for rank, passes in loader.items()}


def _places(group: Group, loaders: list[Loader]) -> Places:
    return next(iter(loaders[0].values()))[0].made_at if loaders else next(iter(group.values())).places


def _is_varied(batches: list[Batch]) -> bool:
    rows = {row for batch in batches[:32] for row in batch.rows}
    return len({batch.fields for batch in batches}) >= _BATCHES and len(rows) >= _ROWS


def _same_batches(group: Group, loaders: list[Loader]) -> Finding | None:
    """The inputs of the model are what counts: ranks may all load one batch, and each take a slice of it."""
    streams = [{rank: each.inputs for rank, each in group.items()}]
    streams += [{rank: first.batches for rank, first in _firsts(loader).items()} for loader in loaders]
    lengths = [min(map(len, stream.values())) for stream in streams]

    def batches(rank: int) -> tuple[object, ...]:
        return tuple(batch.fields for each, n in zip(streams, lengths, strict=True) for batch in each[rank][:n])

    alike = [ranks for ranks in grouped_by(group, batches).values() if len(ranks) > 1]
    if not (alike and _is_varied(group[alike[0][0]].inputs[: lengths[0]])):
        return None
    who = "; ".join(map(words.ranks, alike[:4]))
    sentence = f"The first {lengths[0]} batches that the model is trained on are the same on {who}."
    return Finding("same-rows", (sentence,), _places(group, loaders), tuple(sorted(chain(*alike))), _SHARD)


def _feeds_every_row(consumed: Consumed, first: Pass) -> bool:
    """Whether the model gets each of its batches, and the whole of it."""
    shapes = {tuple(shape) for batch in consumed.inputs[:4] for shape in batch.shapes}
    is_whole = bool(first.batches) and tuple(first.batches[0].shapes[0]) in shapes
    return is_whole and first.progress.batches <= 1.25 * first.progress.backwards + 2 and first.progress.batches >= 6


def _agreement(one: Pass, other: Pass) -> list[bool] | None:
    """For each field that varies: whether it is the same wherever the index is. None with too few rows to tell."""
    left, right = one.content(), other.content()
    common = sorted(left.keys() & right.keys())
    if len(common) < 2 * _ROWS:
        return None
    fields = zip(
        zip(*(left[key] for key in common), strict=False),
        zip(*(right[key] for key in common), strict=False),
        strict=False,
    )
    return [mine == theirs for mine, theirs in fields if len(set(mine)) > 1]


def _has_the_same_data(one: list[Pass], other: list[Pass]) -> bool:
    """Equal indices may be different rows. A field may differ only if augmentation changes it on one rank too."""
    between = _agreement(one[0], other[0])
    if not between or not any(between):
        return False
    within = _agreement(one[0], one[1]) if len(one) > 1 and one[0].length else None
    return all(between) or between == within


def _whole_data_on_each(group: Group, loaders: list[Loader]) -> Finding | None:
    """In whichever order, and whatever noise is added on the way to the model."""
    first, *others = sorted(group)[:_FEW_RANKS]
    for loader in loaders:
        own = loader[first][0]
        if own.shards > 1 or not (own.is_whole or own.length is None) or not _feeds_every_row(group[first], own):
            return None
        if not all(
            loader[rank][0].length == own.length and _has_the_same_data(loader[first], loader[rank]) for rank in others
        ):
            return None
    if not loaders:
        return None
    sentence = "Each rank's loader goes through all of the same data, so every row is trained on once for each rank."
    return Finding("same-rows", (sentence,), _places(group, loaders), tuple(sorted(group)), _SHARD)


def _until_a_repeat(batches: list[Batch]) -> dict[str, int]:
    """Each row's place, until one comes again. Nothing where that is soon, as when rows are drawn with replacement."""
    found: dict[str, int] = {}
    for number, batch in enumerate(batches):
        for row in batch.rows:
            if row in found:
                return found if number >= 4 else {}
            found[row] = len(found)
    return found if len(batches) >= 4 else {}


def _overlap(group: Group, loaders: list[Loader]) -> Finding | None:
    """Ranks that shuffle apart meet each other's rows, early and late, and never their own."""
    firsts = [first for loader in loaders for first in _firsts(loader).values()]
    if any(first.draws for first in firsts):
        return None
    seen = {rank: _until_a_repeat(group[rank].inputs) for rank in sorted(group)[:_FEW_RANKS]}
    for (one, left), (other, right) in combinations(seen.items(), 2):
        shared = left.keys() & right.keys()
        # The later half may reach into the next epoch.
        early = [left[row] - right[row] for row in shared if 2 * left[row] < len(left) and 2 * right[row] < len(right)]
        if len(early) >= _ROWS and min(sum(lag < 0 for lag in early), sum(lag > 0 for lag in early)) >= 2:
            sentence = (
                f"Ranks {one} and {other} both train on {len(shared)} of the first {len(left)} rows of rank {one}."
            )
            places = _places(group, loaders)
            if len(shared) > 0.8 * len(left) or any(first.is_whole and first.shards == 1 for first in firsts):
                return Finding("same-rows", (sentence,), places, tuple(sorted(group)), _SHARD)
            result = "Each shuffles in its own way, so an epoch repeats some rows and misses others."
            return Finding("rows-unseen", (sentence, result), places, tuple(sorted(group)), _ONE_SEED)
    return None


def _same_share(loader: Loader) -> Finding | None:
    """Under augmentation the batches differ, and only the indices and the labels do not."""
    firsts = _firsts(loader)
    alike = next(iter(grouped_by(firsts, lambda rank: tuple(firsts[rank].indices[:64])).values()))
    one, other = firsts[alike[0]], firsts[alike[-1]]
    if one is other or not (one.is_whole and any(_agreement(one, other) or ())):
        return None
    sentence = f"The samplers of {words.ranks(alike)} take the same share of the data, so other shares go unseen."
    return Finding("same-rows", (sentence,), one.made_at, tuple(alike), "Give the sampler the global rank.")


def _by_samplers(loader: Loader, size: int) -> Finding | None:
    """`size` is the job's."""
    firsts, ranks = _firsts(loader), tuple(sorted(loader))
    own = firsts[ranks[0]]
    once = "Shard once: give the whole data set to the one sampler or library that shards it."
    if own.shards > size:
        sentence = f"The samplers ({', '.join(own.samplers)}) cut the data into {own.shards} parts, for {size} ranks."
        if len(own.parts) > 1:
            return Finding("sharded-twice", (sentence,), own.made_at, ranks, once)
        return Finding("rows-unseen", (sentence,), own.made_at, ranks, "Give the sampler the number of ranks.")
    if own.shards != len(loader):
        return None
    if finding := _same_share(loader):
        return finding
    if own.part_taken and len({first.part_taken and first.part_taken["digest"] for first in firsts.values()}) > 1:
        share = own.part_taken["share"]
        sentence = (
            f"Each rank picks another {share:.0%} of the data, and its sampler then keeps 1 in {own.shards} of that."
        )
        if share <= 1 / own.shards + 0.02:
            return Finding("sharded-twice", (sentence,), own.made_at, ranks, once)
        return Finding("rows-unseen", (sentence,), own.made_at, ranks, "Split the data with one seed on every rank.")
    for number, passes in enumerate(zip(*loader.values(), strict=False), start=1):
        if own.is_whole and len({each.seed for each in passes}) > 1:
            sentence = (
                f"In pass {number} the ranks' samplers shuffle with different seeds or epochs, so their shares overlap."
            )
            return Finding("rows-unseen", (sentence, *_missing(passes)), own.made_at, ranks, _ONE_SEED)
        if missing := _missing(passes):
            return Finding("rows-unseen", missing, own.made_at, ranks, _ONE_SEED)
    return None


def _missing(passes: tuple[Pass, ...]) -> tuple[str, ...]:
    """Of one complete pass on every rank. A last batch may be dropped."""
    own = passes[0]
    if not (own.length and all(each.is_complete and each.is_whole and each.length == own.length for each in passes)):
        return ()
    window = min(own.length, LOW_INDICES)
    missing = window - len({index for each in passes for index in each.progress.low or ()})
    dropped = max(0, own.length - sum(each.progress.drawn for each in passes))
    is_too_many = missing > dropped + own.progress.drawn // own.progress.batches
    return (f"In one pass, no rank sees {missing:,} of the first {window:,} rows.",) if is_too_many else ()


def _repeats(earlier: Pass, later: Pass) -> bool:
    if not earlier.shuffles or earlier.progress.optimizers != later.progress.optimizers:
        return False
    pairs = list(zip(earlier.batches, later.batches, strict=False))
    indices = [index for one, _ in pairs for index in one.indices or ()]
    if any(one.indices != other.indices for one, other in pairs) or (indices and indices == sorted(indices)):
        return False
    # Equal indices may be different rows, and augmentation leaves only the labels the same.
    fields = (
        ["".join(texts) for texts in zip(*(batch.fields for batch in side), strict=False)]
        for side in zip(*pairs, strict=True)
    )
    return bool(pairs) and any(
        one == other and len(pieces(one)) >= _ROWS and len(set(pieces(one))) > 1
        for one, other in zip(*fields, strict=False)
    )


def _repeated_shuffle(loader: Loader) -> Finding | None:
    def is_repeated(passes: list[Pass]) -> bool:
        # A pass that is broken off may be a trial, as for a learning rate.
        repeats = [earlier for earlier, later in pairwise(passes) if _repeats(earlier, later)]
        return len(repeats) > 1 or any(earlier.is_complete for earlier in repeats)

    if not (ranks := [rank for rank, passes in loader.items() if is_repeated(passes)]):
        return None
    own = loader[ranks[0]][0]
    sentence = f"The loader shuffles ({own.samplers[-1]}), and yet gives its rows in the same order in the next epoch."
    return Finding("repeated-shuffle", (sentence,), own.places, tuple(ranks), "Call set_epoch before each epoch.")


def _doubts(group: Group, loaders: list[Loader]) -> Iterator[str]:
    shortest = min((consumed.inputs for consumed in group.values()), key=len)
    if not _is_varied(shortest):
        yield "too few different inputs were seen to tell whether the ranks share rows"
    if not loaders:
        yield "with no DataLoader on every rank, rows that no rank sees and a shuffle that repeats do not show"
    for loader in loaders:
        own, other = list(loader.values())[:2]
        if not own[0].is_whole:
            yield f"whether {own[0].samplers[-1]} leaves out rows"
        elif own[0].shards == 1 and own[0].length:
            yield "each rank's loader covers its whole data set, which is right only if that is its own, or sliced"
        elif len(other) > 1 and (between := _agreement(own[0], other[1])) and not any(between):
            yield "the sampler shards a data set that differs between the ranks, which may be a shard already"
        if own[0].shuffles and len(own) < 2:
            yield "whether the shuffle repeats, which takes a second epoch"


def check(group: Group, size: int) -> Results:
    loaders = _loaders(group)
    sharding = _same_batches(group, loaders) or _whole_data_on_each(group, loaders)
    sharding = sharding or next(filter(None, (_by_samplers(each, size) for each in loaders)), None)
    sharding = sharding or _overlap(group, loaders)
    if sharding:
        yield sharding
    else:
        yield from (Unchecked("data", reason) for reason in _doubts(group, loaders))
    # A sampler that lies under a second one, or is told the epoch on one rank alone, repeats for the same cause.
    if not sharding or sharding.check == "same-rows":
        yield from filter(None, map(_repeated_shuffle, loaders))
