"""By rows read, which no busy machine can change. `scripts/growth size` has the times."""

from contextlib import contextmanager
from functools import partial

import sqlalchemy as sa

from hitl.policy import Policies
from tests.reports.metrics.deployment import Deployment
from tests.support.apps.api_shop import POLICY

PAUSED = 1000

_READ = sa.text("""
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'hitl'::regnamespace
""")


def test_neither_a_scrape_nor_beat_reads_history_or_paused_workflows(
    database, tmp_path, monkeypatch
):
    (tmp_path / "default.toml").write_text(POLICY)
    deployment = Deployment(database, Policies(tmp_path), PAUSED)
    deployment.copy("finished", 1)
    rows = []

    @contextmanager
    def metered(opening):
        with opening() as tx:
            before = tx.value(_READ)
            yield tx
            rows.append(tx.value(_READ) - before)

    for name in ("transaction", "snapshot"):
        monkeypatch.setattr(database, name, partial(metered, getattr(database, name)))
    deployment.count()
    deployment.scrape()

    counting, scraping = rows
    assert 0 < counting < PAUSED / 4
    assert 0 < scraping < PAUSED / 4
