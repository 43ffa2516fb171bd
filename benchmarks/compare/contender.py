"""What `measuring` asks of each contender."""

from abc import ABC, abstractmethod
from itertools import count

# As many as `hitl web` starts by default.
PROCESSES = 2
# Different ones in a pool. No store here compresses across workflows, so repeats gain nothing.
CONVERSATIONS = 20


class Contender(ABC):
    title: str
    setup: str
    """How it is set up, for the reader who is to judge whether that is fair."""

    def __init__(self, stage):
        """Starts it, and sets `sender` to a remote `Sender` and `pids` to its servers'."""
        self.stage = stage
        self._numbers = count()

    @abstractmethod
    def walk(self, seeds):
        """Takes a workflow through each conversation, turn by turn. Returns their tickets."""

    @abstractmethod
    def pause(self, number):
        """Adds workflows that wait with a whole conversation, by the quickest way there is."""

    def stored(self):
        """Bytes, by the name of the figure."""
        return {"stored_kb": sum(self.stage.table_bytes().values())}

    def storage(self, walks):
        """What one more workflow stores. The first is left out: it opens each table's pages."""
        tickets = self.walk([0])
        before = self.stored()
        tickets += self.walk(list(range(1, walks + 1)))
        figures = {
            name: (size - before[name]) / walks / 1000 for name, size in self.stored().items()
        }
        self.finish_walks(tickets)
        return figures

    def finish_walks(self, tickets):
        self.sender.burst(tickets)

    def extras(self, plan, show):
        """Each repeat of the figures that only this contender has. They are taken last."""
        return []

    def tickets(self, seeds):
        return [{"id": f"workflow-{next(self._numbers)}", "seed": seed} for seed in seeds]

    def pool_tickets(self, number):
        return self.tickets(each % CONVERSATIONS for each in range(number))
