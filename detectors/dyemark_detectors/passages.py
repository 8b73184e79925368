"""Which passages of a long document carry a mark: fixed windows, corrected for their number.

The text is cut into blocks, and the blocks into chapters. Only one chapter is held at a time.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from dyemark.findings import Passage
from dyemark.models.tokenizer import Tokenizer
from dyemark.transcripts import Transcript
from dyemark_detectors.scoring import Score
from dyemark_detectors.windows import text_tokens

BLOCK = 128
"""Tokens."""
CHAPTER = 64
SIZES = (2, 4, 8)
"""Blocks in a window. Each overlaps the one before it by half."""
LEAST_TOKENS = 512
"""A text no longer than this is tested only as a whole."""

_EXCERPT_WORDS = 6


def spans(blocks: int) -> list[range]:
    """The windows of a chapter, smallest first."""
    starts = ((start, size) for size in SIZES for start in range(0, max(1, blocks - size // 2), size // 2))
    return list(dict.fromkeys(range(start, min(start + size, blocks)) for start, size in starts))


def count_windows(tokens: int) -> int:
    chapters, rest = divmod(-(-tokens // BLOCK), CHAPTER)
    return (chapters * len(spans(CHAPTER)) + (len(spans(rest)) if rest else 0)) * (tokens > LEAST_TOKENS)


def search(blocks: int, test: Callable[[Sequence[int]], Score], threshold: float) -> dict[int, Score]:
    """The marked blocks of a chapter.

    A large window is tested without what smaller ones have found, or a strong passage would smear.
    """
    marked: dict[int, Score] = {}
    for _, windows in groupby(spans(blocks), key=len):
        earlier = set(marked)
        for window in windows:
            free = [block for block in window if block not in earlier]
            if free and (score := test(free)).p_value <= threshold:
                for block in free:
                    marked[block] = min(marked.get(block, score), score)
    return marked


def _blocks(text: Transcript, tokenizer: Tokenizer) -> Iterator[tuple[list[int], int, int]]:
    """Each block's tokens, and the lines of its first and its last word."""
    block: list[int] = []
    lines: list[int] = []
    start = 1
    for piece in text:
        line = start + piece.reply.count("\n", 0, len(piece.reply) - len(piece.reply.lstrip()))
        for token in text_tokens(tokenizer, piece.reply):
            if len(block) == BLOCK:
                yield block, min(lines, default=line), max(lines, default=line)
                block, lines = [], []
            spelling = tokenizer.decode([token])
            block.append(token)
            lines += [line] * bool(spelling.strip())
            line += spelling.count("\n")
        start += piece.reply.count("\n")
    yield block, min(lines, default=start), max(lines, default=start)


def locate(text: Transcript, tokenizer: Tokenizer, marked: dict[int, Score]) -> Iterator[Passage]:
    """Neighbouring blocks make one passage."""
    numbered = enumerate(_blocks(text, tokenizer)) if marked else ()
    for is_marked, run in groupby(numbered, key=lambda pair: pair[0] in marked):
        if not is_marked:
            continue
        blocks = iter(run)
        first, (opening, first_line, _) = start = next(blocks)
        last, (closing, _, last_line) = (deque(blocks, maxlen=1) or [start])[0]
        best = min(marked[block] for block in range(first, last + 1))
        words = tokenizer.decode(opening).split()[:_EXCERPT_WORDS], tokenizer.decode(closing).split()
        yield Passage(
            first_line=first_line,
            last_line=last_line,
            first_token=first * BLOCK + 1,
            last_token=last * BLOCK + len(closing),
            p_value=best.p_value,
            log10_p=best.log10_p,
            excerpt=" ".join([*words[0], "…", *words[1][-_EXCERPT_WORDS:]]),
        )
