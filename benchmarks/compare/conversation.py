"""A seeded support conversation: 19 turns that look up orders, and a 20th that asks to refund one.

It is about 60 KB of JSON, English prose and order records with random ids, and 14 KB under zstd.
"""

import json
from functools import cache
from random import Random
from uuid import UUID

TURNS = 20

_OPENINGS = """Looking at the records,|As far as I can tell,|According to the carrier,|To be safe,|\
Before anything is refunded,|From the notes on the account,|On a second reading,|In the meantime,|\
Going by the dates,|Although nobody has confirmed it,|For the same reason,|More importantly,"""
_SUBJECTS = """the customer|our warehouse|the courier|a colleague in billing|the payment provider|\
the previous agent|the supplier|the returns desk|their office manager|the night shift|the bank"""
_VERBS = """has already confirmed|never received|seems to have cancelled|asked twice about|\
could not find|was charged again for|has sent back|is still waiting for|disputes|signed for|\
promised to replace|wrote to us about|put a hold on|changed the address of"""
_OBJECTS = """the second parcel|an invoice from last month|the damaged desk lamp|a gift card|\
the express delivery|two of the missing items|the original order|a partial credit|the wrong size|\
the replacement cable|an unopened box|the customs form|their annual subscription"""
_ENDINGS = """so I will check the next account.|which explains the difference in the totals.|\
but the tracking page says otherwise.|and that was more than a week ago.|though it may not matter.|\
while the payment was still pending.|because the label had come off.|as the policy requires.|\
and I would like to rule out a duplicate.|after the usual deadline had passed."""
_PRODUCTS = """Desk lamp|Wool blanket|Kettle|Notebook, ruled|Walking boots|USB cable, 2 m|\
Coffee grinder|Rain jacket|Bookshelf|Headphones|Cutting board|Water bottle|Alarm clock"""
_CITIES = "Leeds|Porto|Lyon|Graz|Turin|Ghent|Malmo|Cork|Brno|Bergen"
_STATUSES = "delivered|delivered|shipped|returned|cancelled|awaiting_payment"


def orders_of(customer_id):
    """What the harmless tool returns."""
    random = Random(customer_id)
    return [
        {
            "order_id": str(UUID(bytes=random.randbytes(16), version=4)),
            "customer_id": customer_id,
            "status": _one_of(random, _STATUSES),
            "placed_on": f"2026-{random.randint(1, 12):02}-{random.randint(1, 28):02}",
            "product": _one_of(random, _PRODUCTS),
            "quantity": random.randint(1, 4),
            "total_cents": random.randint(5, 400) * 100 - 1,
            "currency": "EUR",
            "ship_to": _one_of(random, _CITIES),
            "payment_id": f"pay_{random.randbytes(16).hex()}",
            "invoice_id": f"inv_{random.randbytes(12).hex()}",
            "tracking": random.randbytes(12).hex().upper(),
        }
        for _ in range(6)
    ]


@cache
def conversation(seed):
    """Its 40 messages, as the Messages API has them. The last asks for the refund."""
    random = Random(seed)
    messages = [{"role": "user", "content": [_text(f"Ticket {seed}: {_prose(random)}")]}]
    for _ in range(TURNS - 1):
        messages.append(_asking(random, "look_up", customer_id=f"cus_{random.randbytes(6).hex()}"))
        messages.append(looked_up(call_in(messages[-1])))
    order_id = json.loads(messages[-1]["content"][0]["content"])[0]["order_id"]
    return [*messages, _asking(random, "refund", order_id=order_id, cents=8000)]


def seed_of(messages):
    return int(messages[0]["content"][0]["text"].partition(":")[0].removeprefix("Ticket "))


def next_reply(messages):
    """What the model would say."""
    return conversation(seed_of(messages))[len(messages)]


def call_in(reply):
    return reply["content"][-1]


def looked_up(call):
    return result_of(call, orders_of(**call["input"]))


def result_of(call, result):
    block = {"type": "tool_result", "tool_use_id": call["id"], "content": json.dumps(result)}
    return {"role": "user", "content": [block]}


def _asking(random, tool, **params):
    call = {"type": "tool_use", "id": f"toolu_{random.randbytes(12).hex()}", "name": tool}
    return {"role": "assistant", "content": [_text(_prose(random)), call | {"input": params}]}


def _text(words):
    return {"type": "text", "text": words}


def _prose(random):
    parts = (_OPENINGS, _SUBJECTS, _VERBS, _OBJECTS, _ENDINGS)
    return " ".join(_one_of(random, part) for _ in range(3) for part in parts)


def _one_of(random, choices):
    return random.choice(choices.split("|"))
