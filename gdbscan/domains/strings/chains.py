"""The loops of the deletion index. `links[entry]` is the entry's place, and the next entry."""

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.filtering import STEPS
from gdbscan.runtime.jit import kernel

END = 0  # entries count from 1, so that fresh memory is an empty table
_BATCH = 256


@kernel
def link_variants(
    codes: Array,
    place: int,
    count: int,
    length: int,
    deleted: Array,
    factors: Array,
    entry: int,
    each: int,
    table: Array,
    links: Array,
) -> None:
    """Put the variants of `count` strings of one length at the front of their chains.

    A variant's hash is the sum of `code * factor[position]`. Its j-th deletion moves all later
    characters one position back, which adds `shift[j, where]` whatever the other deletions are.
    """
    variants, depth = deleted.shape
    shift = np.empty((depth, length), np.uint64)
    slots = np.empty(1024 + variants, np.uint64)
    waiting = 0
    for s in range(count - 1, -1, -1):
        text = codes[s * length :]
        whole = np.uint64(0)
        for i in range(length):
            whole += text[i] * factors[i]
        slots[waiting : waiting + variants] = whole
        for j in range(depth):
            later = np.uint64(0)
            for i in range(length - 1, j - 1, -1):
                own = text[np.uint64(i)] * factors[np.uint64(i - j)]
                shift[j, np.uint64(i)] = later - own
                later += text[np.uint64(i)] * factors[np.uint64(max(i - j - 1, 0))] - own
            for v in range(variants):
                slots[np.uint64(waiting + v)] += shift[j, deleted[v, j]]
        waiting += variants
        if waiting < 1024 and s:
            continue
        # Many look-ups in a row, with no branch between them, overlap their cache misses.
        batch = waiting // variants
        for t in range(batch):
            string = s + batch - 1 - t
            first = entry + string * each
            for v in range(variants):
                high = slots[np.uint64(t * variants + v)] >> np.uint64(32)
                slot = high * np.uint64(len(table)) >> np.uint64(32)
                old, new = np.int64(table[slot]), first + v
                repeated = np.uint64(old - first) < np.uint64(variants)
                links[np.uint64(new), 0] = place + string
                links[np.uint64(new), 1] = END if repeated else old
                table[slot] = old if repeated else new
        waiting = 0


@kernel
def find_heads(links: Array, heads: Array, start: int, stop: int) -> None:
    for entry in range(start, stop):
        heads[links[entry, 1]] = heads[entry]


@kernel
def follow(
    places: Rows,
    ends: Rows,
    out: Array,
    room: int,
    links: Array,
    starts: Array,
    text_starts: Rows,
    longer: Rows,
    first: Rows,
    each: Rows,
    used: Rows,
) -> int:
    seen = np.zeros(len(text_starts), np.bool_)
    chains = np.empty(_BATCH + used.max() + 1, np.uint32)
    tails = np.empty(_BATCH + 1, np.uint32)
    count = steps = np.uint64(0)
    done = 0
    while done < len(places):
        # Most variants have no mate. Collect the other ones for many strings at once.
        batch, active, tails[0] = 0, np.uint64(0), 0
        while active < _BATCH and batch < min(_BATCH, len(places) - done):
            p = places[done + batch]
            length = text_starts[p + 1] - text_starts[p]
            entry = first[length] + (p - longer[length]) * each[length]
            for k in range(used[length]):
                chains[active] = start = starts[np.uint64(entry + k)]
                active += np.uint64(start != END)
            batch += 1
            tails[batch] = active
        # Reads that wait for nothing overlap, and bring the chains' first links into the cache.
        for k in range(active):
            link = chains[k]
            for _ in range(4):
                link = np.uint32(links[link, 1])
            steps += np.uint64(link != END)
        for i in range(batch):
            p, own = places[done], count
            seen[p] = True
            for k in range(tails[i], tails[i + 1]):
                link = chains[k]
                while link != END:
                    q = np.uint32(links[link, 0])
                    link = np.uint32(links[link, 1])
                    if not seen[q]:
                        out[count], seen[q] = q, True
                        count += np.uint64(1)
                    steps += np.uint64(1)
            seen[p] = False
            for k in range(own, count):
                seen[np.uint32(out[k])] = False
            ends[done] = count
            done += 1
            if count >= room or steps >= STEPS:
                return done
    return done
