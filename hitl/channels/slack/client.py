"""What every piece of Slack work needs."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from hitl.channels.cards import Card
from hitl.channels.slack import layout
from hitl.channels.slack.api import Api, Refused
from hitl.channels.slack.blocks import escaped, paragraphs
from hitl.channels.slack.click import Origin
from hitl.channels.slack.people import People
from hitl.engine import Engine
from hitl.identity import roster
from hitl.settings import Settings
from hitl.text import cut


@dataclass(frozen=True)
class Slack:
    engine: Engine
    api: Api
    people: People
    settings: Settings

    @classmethod
    def open(cls, engine: Engine, settings: Settings) -> Self:
        api = Api(settings)
        return cls(engine, api, People(api), settings)

    def post(self, address: str, content: dict[str, Any], **options: Any) -> Any:
        # Unfurling would have Slack fetch whatever link the model wrote.
        return self.api.write(
            "chat.postMessage",
            channel=address,
            unfurl_links=False,
            unfurl_media=False,
            **content,
            **options,
        )

    def whisper(self, origin: Origin, user_id: str, words: str) -> None:
        """Only that user sees it. The response URL reaches outsiders too, but it expires."""
        words = cut(words, 500)
        content = layout.content(escaped(words), paragraphs(words))
        if origin.response_url:
            with suppress(Refused):
                self.api.respond(
                    origin.response_url,
                    response_type="ephemeral",
                    replace_original=False,
                    **content,
                )
                return
        self.api.write("chat.postEphemeral", channel=origin.channel, user=user_id, **content)

    def addresses(self, tenant: str, groups: Iterable[str]) -> list[str]:
        """The channels of these groups, in that tenant's policy as it is today."""
        known = self.engine.policies.for_tenant(tenant).groups
        channels = (known[name].slack_channel for name in groups if name in known)
        return list(dict.fromkeys(filter(None, channels)))

    def draw(self, card: Card, address: str, *, repeated: bool = False) -> dict[str, Any]:
        """The card as one channel sees it."""
        url = self.settings.review_url(card.review_id)
        told = [
            name for name in card.escalated_to if self.addresses(card.tenant, [name]) == [address]
        ]
        if not (told and card.is_open) or address in self.addresses(card.tenant, card.groups):
            return layout.message(card, url, repeated=repeated)
        return layout.message(
            card,
            url,
            heading=self.escalation(card, told),
            buttons=not card.deciders.isdisjoint(told),
            repeated=repeated,
        )

    def escalation(self, card: Card, groups: list[str]) -> str:
        """Markup that calls on these groups."""
        with self.engine.database.transaction() as tx:
            members = roster.read(tx, self.engine.policies.for_tenant(card.tenant))
        mentions = self.people.mentions(each for name in groups for each in members.get(name, ()))
        asked = escaped(" and ".join(card.groups))
        role = (
            "Only they can decide." if card.deciders.isdisjoint(groups) else "You may decide too."
        )
        return f"*Escalated* to {mentions}: this is still waiting for {asked}. {role}"
