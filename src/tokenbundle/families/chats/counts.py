"""The counts in the reports on chats. Commands import them for texts too, so this loads no Jinja."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class ChatCounts:
    """What did not go into the ids as it stood in the records."""

    ignored: Counter[str] = field(default_factory=Counter)  # the conversations that lost each field
    removed_reasoning: int = 0  # conversations from which the template took earlier reasoning
    typed_markers: int = 0  # messages in which a special token's spelling stayed text

    def add(self, other: "ChatCounts") -> None:
        self.ignored.update(other.ignored)
        self.removed_reasoning += other.removed_reasoning
        self.typed_markers += other.typed_markers
