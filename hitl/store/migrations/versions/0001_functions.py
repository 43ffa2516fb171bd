"""The clock, and the trigger function that keeps a table append-only."""

from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.execute("""
        CREATE FUNCTION hitl.now() RETURNS timestamptz
        LANGUAGE sql STABLE AS 'SELECT statement_timestamp()'
    """)
    op.execute("""
        CREATE FUNCTION hitl.expect_one(changed bigint) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            IF changed <> 1 THEN
                RAISE EXCEPTION 'A guarded update changed % rows, not one', changed
                    USING ERRCODE = 'integrity_constraint_violation';
            END IF;
        END $$
    """)
    op.execute("""
        CREATE FUNCTION hitl.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            RAISE EXCEPTION USING
                MESSAGE = 'hitl.' || TG_TABLE_NAME || ' is append-only: ' || TG_OP || ' is refused',
                ERRCODE = 'insufficient_privilege';
        END $$
    """)
