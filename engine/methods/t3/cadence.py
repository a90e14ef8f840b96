"""When a growing reply is checked, and on what. It goes by characters, so any stream gives the same windows."""

from dataclasses import dataclass

_LONGEST_WORD = 16


@dataclass(frozen=True)
class Cadence:
    every: int = 80  # about 20 tokens of English
    window: int = 256  # about 64

    def spans(self, text: str, *, finished: bool = True, start: int = 0) -> list[tuple[int, int]]:
        """The windows that are due, from number `start` on. None changes as the text grows."""
        ends = [self._word_end(text, mark) for mark in range((start + 1) * self.every, len(text), self.every)]
        ends += [len(text)] * (finished and bool(text))
        return [(self._word_start(text, end - self.window), end) for end in ends]

    def pieces(self, text: str) -> list[str]:
        return [piece for start, end in self.spans(text) if (piece := text[start:end]).strip()]

    def _word_end(self, text: str, mark: int) -> int:
        return next((end for end in range(mark, mark - _LONGEST_WORD, -1) if text[end].isspace()), mark)

    def _word_start(self, text: str, mark: int) -> int:
        if mark <= 0:
            return 0
        return next((start for start in range(mark, max(mark - _LONGEST_WORD, 0), -1) if text[start].isspace()), mark)
