SELECT pg_catalog.set_config('search_path', '', false);
CREATE SCHEMA hitl;
CREATE FUNCTION hitl.expect_one(changed bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
        BEGIN
            IF changed <> 1 THEN
                RAISE EXCEPTION 'A guarded update changed % rows, not one', changed
                    USING ERRCODE = 'integrity_constraint_violation';
            END IF;
        END $$;
CREATE FUNCTION hitl.now() RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$SELECT statement_timestamp()$$;
CREATE FUNCTION hitl.refuse_change() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
        BEGIN
            RAISE EXCEPTION USING
                MESSAGE = 'hitl.' || TG_TABLE_NAME || ' is append-only: ' || TG_OP || ' is refused',
                ERRCODE = 'insufficient_privilege';
        END $$;
CREATE TABLE hitl.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE hitl.alerts (
    alert_id text NOT NULL,
    tenant text NOT NULL,
    title text NOT NULL,
    detail text NOT NULL,
    untold integer NOT NULL,
    told_at timestamp with time zone
);
COMMENT ON COLUMN hitl.alerts.detail IS 'Of the latest occurrence.';
CREATE TABLE hitl.allowances (
    digest text NOT NULL,
    used integer NOT NULL,
    renews_at timestamp with time zone NOT NULL
);
CREATE TABLE hitl.approvals (
    review_id text NOT NULL,
    seq bigint NOT NULL,
    status character varying(32) NOT NULL,
    tool text NOT NULL,
    params json NOT NULL,
    risk_tier character varying(32) NOT NULL,
    rules json NOT NULL,
    policy_digest text NOT NULL,
    deciders text[] NOT NULL,
    requested_by text,
    follows text,
    warning text,
    expires_at timestamp with time zone NOT NULL,
    start_within interval NOT NULL,
    clicks_awaited_since timestamp with time zone,
    workflow_key bigint NOT NULL,
    tenant text NOT NULL,
    workflow_id text NOT NULL,
    call_id text NOT NULL,
    requirements json NOT NULL,
    remind_at timestamp with time zone,
    escalate_at timestamp with time zone,
    escalated boolean DEFAULT false NOT NULL,
    delivery_error text,
    created_at timestamp with time zone DEFAULT hitl.now() NOT NULL,
    closed_at timestamp with time zone,
    sensitive text[] DEFAULT '{}'::text[] NOT NULL,
    preview json,
    preview_error text,
    preview_by timestamp with time zone,
    baseline json,
    drift json,
    mail_error text,
    search_terms text DEFAULT ''::text NOT NULL,
    search_prose text DEFAULT ''::text NOT NULL,
    forkers text[] DEFAULT '{}'::text[] NOT NULL,
    CONSTRAINT approvals_approvalstatus_check CHECK (((status)::text = ANY ((ARRAY['PENDING'::character varying, 'APPROVED'::character varying, 'REJECTED'::character varying, 'EXPIRED'::character varying, 'CANCELLED'::character varying, 'SUPERSEDED'::character varying])::text[]))),
    CONSTRAINT approvals_closed_at_check CHECK ((((status)::text = 'PENDING'::text) = (closed_at IS NULL))),
    CONSTRAINT approvals_risktier_check CHECK (((risk_tier)::text = ANY ((ARRAY['LOW'::character varying, 'MEDIUM'::character varying, 'HIGH'::character varying, 'CRITICAL'::character varying])::text[])))
);
COMMENT ON COLUMN hitl.approvals.deciders IS 'The groups that may vote now.';
COMMENT ON COLUMN hitl.approvals.follows IS 'The edited or rejected approval before.';
COMMENT ON COLUMN hitl.approvals.remind_at IS 'Null once done or overtaken.';
COMMENT ON COLUMN hitl.approvals.escalate_at IS 'Null once done.';
COMMENT ON COLUMN hitl.approvals.preview_by IS 'Set while its hook is asked.';
COMMENT ON COLUMN hitl.approvals.baseline IS 'The `before` that its voters saw.';
COMMENT ON COLUMN hitl.approvals.drift IS 'The baseline that no longer held.';
COMMENT ON COLUMN hitl.approvals.forkers IS 'They have asked too.';
ALTER TABLE hitl.approvals ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hitl.approvals_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hitl.audit_copies (
    place text NOT NULL,
    number bigint NOT NULL
);
CREATE TABLE hitl.audit_events (
    seq bigint NOT NULL,
    at timestamp with time zone DEFAULT hitl.now() NOT NULL,
    event text NOT NULL,
    actor text NOT NULL,
    via character varying(32) NOT NULL,
    tenant text NOT NULL,
    workflow_id text,
    call_id text,
    approval_id text,
    model text,
    trace_id text NOT NULL,
    data json NOT NULL,
    values_digest bytea,
    salt uuid DEFAULT gen_random_uuid() NOT NULL,
    CONSTRAINT audit_events_via_check CHECK (((via)::text = ANY ((ARRAY['API'::character varying, 'SLACK'::character varying, 'WEB'::character varying, 'EMAIL'::character varying, 'CLI'::character varying, 'SYSTEM'::character varying])::text[])))
);
ALTER TABLE hitl.audit_events ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hitl.audit_events_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hitl.audit_seals (
    number bigint NOT NULL,
    at text NOT NULL,
    previous text NOT NULL,
    key text NOT NULL,
    events json NOT NULL,
    signature text NOT NULL,
    last_seq bigint NOT NULL
);
COMMENT ON COLUMN hitl.audit_seals.at IS 'By the sealer''s clock, as it was signed.';
COMMENT ON COLUMN hitl.audit_seals.key IS 'Says which key to try. It is not trusted.';
CREATE TABLE hitl.audit_values (
    digest bytea NOT NULL,
    salt bytea NOT NULL,
    content json NOT NULL
);
CREATE TABLE hitl.batched_turns (
    workflow_key bigint NOT NULL,
    custom_id text NOT NULL,
    tries integer NOT NULL,
    packed_request bytea NOT NULL,
    size integer NOT NULL,
    queued_at timestamp with time zone DEFAULT hitl.now() NOT NULL,
    batch_id text,
    submitted_at timestamp with time zone,
    packed_outcome bytea
);
COMMENT ON COLUMN hitl.batched_turns.custom_id IS 'New for each try.';
COMMENT ON COLUMN hitl.batched_turns.size IS 'Of the request, in bytes of JSON.';
CREATE TABLE hitl.calls (
    call_id text NOT NULL,
    seq bigint NOT NULL,
    workflow_key bigint NOT NULL,
    tenant text NOT NULL,
    workflow_id text NOT NULL,
    checkpoint_id integer,
    "position" integer NOT NULL,
    tool_use_id text,
    tool text NOT NULL,
    params json NOT NULL,
    edits integer DEFAULT 0 NOT NULL,
    risk_tier character varying(32) NOT NULL,
    idempotent boolean DEFAULT false NOT NULL,
    idempotency_key text NOT NULL,
    reasoning text NOT NULL,
    latest_message text,
    policy_digest text NOT NULL,
    status character varying(32) NOT NULL,
    approval_id text,
    resolution_id text,
    start_by timestamp with time zone,
    attempt integer DEFAULT 0 NOT NULL,
    reported_attempt integer DEFAULT 0 NOT NULL,
    retries integer DEFAULT 0 NOT NULL,
    deadline timestamp with time zone,
    result json,
    reason text,
    reason_code character varying(32),
    traceback text,
    created_at timestamp with time zone DEFAULT hitl.now() NOT NULL,
    sensitive text[] DEFAULT '{}'::text[] NOT NULL,
    previewing boolean DEFAULT false NOT NULL,
    drifts integer DEFAULT 0 NOT NULL,
    request_digest text,
    declared_tier text,
    requested_by text,
    verdict text,
    rules text[] DEFAULT '{}'::text[] NOT NULL,
    shadowed text[] DEFAULT '{}'::text[] NOT NULL,
    CONSTRAINT calls_attempt_check CHECK ((((status)::text = ANY ((ARRAY['WAITING'::character varying, 'READY'::character varying, 'SKIPPED'::character varying])::text[])) OR ((attempt > 0) AND (deadline IS NOT NULL)))),
    CONSTRAINT calls_callstatus_check CHECK (((status)::text = ANY ((ARRAY['WAITING'::character varying, 'READY'::character varying, 'STARTED'::character varying, 'SUCCEEDED'::character varying, 'FAILED'::character varying, 'UNKNOWN'::character varying, 'SKIPPED'::character varying])::text[]))),
    CONSTRAINT calls_reason_code_check CHECK ((((status)::text = 'SKIPPED'::text) = (reason_code IS NOT NULL))),
    CONSTRAINT calls_reasoncode_check CHECK (((reason_code)::text = ANY ((ARRAY['REJECTED'::character varying, 'EXPIRED'::character varying, 'DENIED'::character varying, 'REVOKED'::character varying, 'SIBLING'::character varying, 'CANCELLED'::character varying, 'INVALID'::character varying])::text[]))),
    CONSTRAINT calls_risktier_check CHECK (((risk_tier)::text = ANY ((ARRAY['LOW'::character varying, 'MEDIUM'::character varying, 'HIGH'::character varying, 'CRITICAL'::character varying])::text[])))
);
COMMENT ON COLUMN hitl.calls.checkpoint_id IS 'Of the reply that asked for it. An external call has none, and so no siblings.';
COMMENT ON COLUMN hitl.calls.latest_message IS 'The workflow''s, when it was made.';
COMMENT ON COLUMN hitl.calls.approval_id IS 'The latest.';
COMMENT ON COLUMN hitl.calls.resolution_id IS 'Of the present attempt.';
COMMENT ON COLUMN hitl.calls.reported_attempt IS 'The last that a worker reported.';
COMMENT ON COLUMN hitl.calls.retries IS 'Attempts in a row that left no result.';
COMMENT ON COLUMN hitl.calls.previewing IS 'Nobody is asked until its hook answers.';
COMMENT ON COLUMN hitl.calls.drifts IS 'Times that its preview''s check asked again.';
COMMENT ON COLUMN hitl.calls.request_digest IS 'Of an external call, as asked.';
COMMENT ON COLUMN hitl.calls.declared_tier IS 'By an external call''s request.';
COMMENT ON COLUMN hitl.calls.verdict IS 'The policy''s first, if it was judged.';
COMMENT ON COLUMN hitl.calls.rules IS 'Those that gave that verdict.';
COMMENT ON COLUMN hitl.calls.shadowed IS 'Those that matched in shadow mode.';
ALTER TABLE hitl.calls ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hitl.calls_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hitl.checkpoints (
    workflow_key bigint NOT NULL,
    checkpoint_id integer NOT NULL,
    status character varying(32) NOT NULL,
    message_count integer NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    created_at timestamp with time zone DEFAULT hitl.now() NOT NULL,
    unfinished boolean DEFAULT false NOT NULL,
    CONSTRAINT checkpoints_workflowstatus_check CHECK (((status)::text = ANY ((ARRAY['RUNNING'::character varying, 'PAUSED_FOR_APPROVAL'::character varying, 'PAUSED_FOR_RESOLUTION'::character varying, 'COMPLETED'::character varying, 'FAILED'::character varying, 'CANCELLED'::character varying])::text[])))
);
COMMENT ON COLUMN hitl.checkpoints.unfinished IS 'The model paused in this reply.';
CREATE TABLE hitl.clicks (
    click_id text NOT NULL,
    review_id text NOT NULL,
    payload json NOT NULL,
    received_at timestamp with time zone DEFAULT hitl.now() NOT NULL,
    handled_at timestamp with time zone,
    refusal text
);
COMMENT ON COLUMN hitl.clicks.click_id IS 'The same for every copy.';
COMMENT ON COLUMN hitl.clicks.refusal IS 'Why it did not count, to tell its sender.';
CREATE TABLE hitl.decisions (
    approval_id text NOT NULL,
    approver text NOT NULL,
    decision character varying(32) NOT NULL,
    via character varying(32) NOT NULL,
    reason text,
    do_not_retry boolean DEFAULT false NOT NULL,
    decided_at timestamp with time zone NOT NULL,
    CONSTRAINT decisions_via_check CHECK (((via)::text = ANY ((ARRAY['API'::character varying, 'SLACK'::character varying, 'WEB'::character varying, 'EMAIL'::character varying, 'CLI'::character varying, 'SYSTEM'::character varying])::text[]))),
    CONSTRAINT decisions_vote_check CHECK (((decision)::text = ANY ((ARRAY['APPROVED'::character varying, 'REJECTED'::character varying, 'EDITED'::character varying])::text[])))
);
CREATE TABLE hitl.deliveries (
    delivery_id text NOT NULL,
    tenant text NOT NULL,
    event text NOT NULL,
    policy_keys text[] NOT NULL,
    body text NOT NULL,
    error text,
    workflow_key bigint
);
COMMENT ON COLUMN hitl.deliveries.delivery_id IS 'Its `webhook-id`.';
COMMENT ON COLUMN hitl.deliveries.policy_keys IS 'Those that name its address.';
CREATE TABLE hitl.episodes (
    tenant text NOT NULL,
    tool text NOT NULL,
    shift text NOT NULL,
    began_at timestamp with time zone DEFAULT hitl.now() NOT NULL,
    ended_at timestamp with time zone
);
CREATE TABLE hitl.heartbeats (
    process text NOT NULL,
    duty text NOT NULL,
    policy_digest text NOT NULL,
    policy_problems text[] NOT NULL,
    seen_at timestamp with time zone NOT NULL
);
COMMENT ON COLUMN hitl.heartbeats.duty IS 'A queue, `web` or `sweep`.';
CREATE TABLE hitl.holds (
    seq bigint NOT NULL,
    tenant text,
    tool text,
    reason text NOT NULL,
    placed_by text NOT NULL,
    created_at timestamp with time zone DEFAULT hitl.now() NOT NULL
);
ALTER TABLE hitl.holds ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hitl.holds_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hitl.inputs (
    workflow_key bigint NOT NULL,
    seq bigint NOT NULL,
    text json
);
ALTER TABLE hitl.inputs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hitl.inputs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hitl.jobs (
    job_id bigint NOT NULL,
    kind text NOT NULL,
    key text NOT NULL,
    tenant text,
    due_at timestamp with time zone NOT NULL,
    ring_at timestamp with time zone NOT NULL,
    rings integer DEFAULT 0 NOT NULL,
    leased_until timestamp with time zone,
    fence integer DEFAULT 0 NOT NULL,
    again boolean DEFAULT false NOT NULL,
    delays integer DEFAULT 0 NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    error text,
    failed_at timestamp with time zone,
    created_at timestamp with time zone DEFAULT hitl.now() NOT NULL
);
COMMENT ON COLUMN hitl.jobs.key IS 'What it is about. Equal jobs merge.';
COMMENT ON COLUMN hitl.jobs.tenant IS 'With none, it never waits behind others.';
COMMENT ON COLUMN hitl.jobs.ring_at IS 'When the sweep should publish it.';
COMMENT ON COLUMN hitl.jobs.rings IS 'Sweeps that published it to no effect.';
COMMENT ON COLUMN hitl.jobs.fence IS 'Goes up with each claim.';
COMMENT ON COLUMN hitl.jobs.again IS 'It was asked for anew while it ran.';
COMMENT ON COLUMN hitl.jobs.delays IS 'Times that another service made it wait.';
COMMENT ON COLUMN hitl.jobs.failures IS 'Times that it raised or lost its worker.';
ALTER TABLE hitl.jobs ALTER COLUMN job_id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hitl.jobs_job_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hitl.last_sweep (
    swept_at timestamp with time zone DEFAULT hitl.now() NOT NULL
);
CREATE TABLE hitl.mails (
    mail_id text NOT NULL,
    purpose text NOT NULL,
    recipient text NOT NULL,
    tenant text NOT NULL,
    review_id text,
    thread text,
    nonce text NOT NULL,
    details json NOT NULL,
    created_at timestamp with time zone DEFAULT hitl.now() NOT NULL,
    sent_at timestamp with time zone,
    error text
);
COMMENT ON COLUMN hitl.mails.mail_id IS 'Part of its Message-ID.';
COMMENT ON COLUMN hitl.mails.nonce IS 'With the secret key, it makes the mail''s link.';
COMMENT ON COLUMN hitl.mails.error IS 'Until a mail gets through to them.';
CREATE TABLE hitl.messages (
    workflow_key bigint NOT NULL,
    "position" integer NOT NULL,
    packed bytea NOT NULL
);
CREATE TABLE hitl.parcels (
    call_id text NOT NULL,
    packed_state bytea,
    params_schema json
);
CREATE TABLE hitl.pins (
    digest text NOT NULL,
    agent json NOT NULL
);
CREATE TABLE hitl.resolutions (
    review_id text NOT NULL,
    attempt integer NOT NULL,
    cause text NOT NULL,
    outcome character varying(32),
    resolver text,
    via character varying(32),
    reason text,
    result json,
    takes_effect_at timestamp with time zone,
    overtaken_by text,
    workflow_key bigint NOT NULL,
    tenant text NOT NULL,
    workflow_id text NOT NULL,
    call_id text NOT NULL,
    requirements json NOT NULL,
    remind_at timestamp with time zone,
    escalate_at timestamp with time zone,
    escalated boolean DEFAULT false NOT NULL,
    delivery_error text,
    created_at timestamp with time zone DEFAULT hitl.now() NOT NULL,
    closed_at timestamp with time zone,
    mail_error text,
    CONSTRAINT resolutions_finding_check CHECK (((outcome)::text = ANY ((ARRAY['SUCCEEDED'::character varying, 'FAILED'::character varying, 'RETRY'::character varying])::text[]))),
    CONSTRAINT resolutions_takes_effect_at_check CHECK (((outcome IS NULL) = (takes_effect_at IS NULL))),
    CONSTRAINT resolutions_via_check CHECK (((via)::text = ANY ((ARRAY['API'::character varying, 'SLACK'::character varying, 'WEB'::character varying, 'EMAIL'::character varying, 'CLI'::character varying, 'SYSTEM'::character varying])::text[])))
);
COMMENT ON COLUMN hitl.resolutions.overtaken_by IS 'What closed it, if no answer did.';
COMMENT ON COLUMN hitl.resolutions.remind_at IS 'Null once done or overtaken.';
COMMENT ON COLUMN hitl.resolutions.escalate_at IS 'Null once done.';
CREATE TABLE hitl.review_links (
    digest text NOT NULL,
    email text NOT NULL,
    tenant text NOT NULL,
    review_id text NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    used_at timestamp with time zone
);
CREATE TABLE hitl.rotations (
    source_digest text NOT NULL,
    shifts json NOT NULL,
    read_at timestamp with time zone,
    tried_at timestamp with time zone NOT NULL,
    error text
);
COMMENT ON COLUMN hitl.rotations.source_digest IS 'A feed URL is a secret.';
CREATE TABLE hitl.rounds (
    name text NOT NULL,
    due_at timestamp with time zone NOT NULL
);
CREATE TABLE hitl.sessions (
    digest text NOT NULL,
    email text NOT NULL,
    proved_at timestamp with time zone NOT NULL,
    by_provider boolean NOT NULL,
    multi_factor boolean NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
COMMENT ON COLUMN hitl.sessions.proved_at IS 'When they last proved who they are.';
CREATE TABLE hitl.shares (
    call_id text NOT NULL,
    edits integer NOT NULL,
    fingerprint text NOT NULL,
    key text,
    amount numeric NOT NULL
);
CREATE TABLE hitl.sign_in_links (
    digest text NOT NULL,
    email text NOT NULL,
    destination text NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    used_at timestamp with time zone
);
COMMENT ON COLUMN hitl.sign_in_links.destination IS 'The page that it leads to.';
CREATE TABLE hitl.slack_lanes (
    lane text NOT NULL,
    free_at timestamp with time zone NOT NULL
);
CREATE TABLE hitl.slack_posts (
    seq bigint NOT NULL,
    review_id text NOT NULL,
    address text NOT NULL,
    channel text NOT NULL,
    ts text,
    shown text,
    repeated boolean DEFAULT false NOT NULL,
    reminded boolean DEFAULT false NOT NULL
);
COMMENT ON COLUMN hitl.slack_posts.address IS 'The channel, as the policy names it.';
COMMENT ON COLUMN hitl.slack_posts.ts IS 'Null until Slack confirms the post.';
COMMENT ON COLUMN hitl.slack_posts.shown IS 'The digest of what it is known to say.';
COMMENT ON COLUMN hitl.slack_posts.repeated IS 'It follows a post that was not confirmed.';
ALTER TABLE hitl.slack_posts ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hitl.slack_posts_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hitl.summaries (
    summary_id text NOT NULL,
    tenant text NOT NULL,
    audience text NOT NULL,
    since timestamp with time zone NOT NULL,
    until timestamp with time zone NOT NULL,
    timezone text NOT NULL,
    wording json,
    mailed boolean DEFAULT false NOT NULL,
    posting boolean DEFAULT false NOT NULL
);
COMMENT ON COLUMN hitl.summaries.audience IS 'A group.';
COMMENT ON COLUMN hitl.summaries.posting IS 'Slack may have it, and has not answered.';
CREATE TABLE hitl.tallies (
    name text NOT NULL,
    labels text[] NOT NULL,
    value double precision NOT NULL
);
CREATE TABLE hitl.tokens (
    token_id text NOT NULL,
    digest text NOT NULL,
    tenant text NOT NULL,
    role character varying(32) NOT NULL,
    email text,
    created_at timestamp with time zone DEFAULT hitl.now() NOT NULL,
    expires_at timestamp with time zone,
    revoked_at timestamp with time zone,
    CONSTRAINT tokens_email_check CHECK ((((role)::text <> 'REVIEWER'::text) OR (email IS NOT NULL))),
    CONSTRAINT tokens_role_check CHECK (((role)::text = ANY ((ARRAY['AGENT'::character varying, 'REVIEWER'::character varying, 'ADMIN'::character varying])::text[])))
);
CREATE TABLE hitl.uncounted (
    first bigint NOT NULL,
    last bigint NOT NULL,
    noticed_at timestamp with time zone DEFAULT hitl.now() NOT NULL
);
CREATE TABLE hitl.workflows (
    key bigint NOT NULL,
    tenant text NOT NULL,
    workflow_id text NOT NULL,
    status character varying(32) NOT NULL,
    awaits character varying(32) NOT NULL,
    agent text,
    model text,
    pin_digest text,
    start_digest text NOT NULL,
    requested_by text,
    labels json NOT NULL,
    trace_id text NOT NULL,
    request text NOT NULL,
    latest_message text,
    output json,
    error text,
    distrust text,
    checkpoint_id integer DEFAULT 0 NOT NULL,
    input_checkpoint_id integer DEFAULT 0 NOT NULL,
    queued_inputs integer DEFAULT 0 NOT NULL,
    turns integer DEFAULT 0 NOT NULL,
    repeats integer DEFAULT 0 NOT NULL,
    input_tokens bigint DEFAULT '0'::bigint NOT NULL,
    output_tokens bigint DEFAULT '0'::bigint NOT NULL,
    forgiven_tokens bigint DEFAULT '0'::bigint NOT NULL,
    created_at timestamp with time zone DEFAULT hitl.now() NOT NULL,
    secrets json DEFAULT '[]'::json NOT NULL,
    external boolean DEFAULT false NOT NULL,
    distrust_until timestamp with time zone,
    has_rejections boolean DEFAULT false NOT NULL,
    purged_at timestamp with time zone,
    erasing boolean DEFAULT false NOT NULL,
    parent_id text,
    parent_checkpoint_id integer,
    fork_changes text[] DEFAULT '{}'::text[] NOT NULL,
    forkers text[] DEFAULT '{}'::text[] NOT NULL,
    copied_masks json,
    traceparent text,
    CONSTRAINT workflows_agent_check CHECK ((num_nulls(agent, model, pin_digest) =
CASE
    WHEN external THEN 3
    ELSE 0
END)),
    CONSTRAINT workflows_awaits_check CHECK (((awaits)::text = ANY ((ARRAY['REPLY'::character varying, 'CONTINUATION'::character varying, 'RESULTS'::character varying, 'INPUT'::character varying])::text[]))),
    CONSTRAINT workflows_error_check CHECK ((((status)::text = 'FAILED'::text) = (error IS NOT NULL))),
    CONSTRAINT workflows_workflowstatus_check CHECK (((status)::text = ANY ((ARRAY['RUNNING'::character varying, 'PAUSED_FOR_APPROVAL'::character varying, 'PAUSED_FOR_RESOLUTION'::character varying, 'COMPLETED'::character varying, 'FAILED'::character varying, 'CANCELLED'::character varying])::text[])))
);
COMMENT ON COLUMN hitl.workflows.labels IS 'The caller''s `metadata`.';
COMMENT ON COLUMN hitl.workflows.request IS 'The start of the first user message.';
COMMENT ON COLUMN hitl.workflows.latest_message IS 'The start of the last, if another.';
COMMENT ON COLUMN hitl.workflows.distrust IS 'Why every call above LOW must ask.';
COMMENT ON COLUMN hitl.workflows.input_checkpoint_id IS 'As of the last user message.';
COMMENT ON COLUMN hitl.workflows.turns IS 'Replies since the last message or retry.';
COMMENT ON COLUMN hitl.workflows.repeats IS 'Discarded replies in a row.';
COMMENT ON COLUMN hitl.workflows.forgiven_tokens IS 'As of the last retry.';
COMMENT ON COLUMN hitl.workflows.secrets IS 'The values of its sensitive params, to mask.';
COMMENT ON COLUMN hitl.workflows.external IS 'Its caller runs the loop and the tools.';
COMMENT ON COLUMN hitl.workflows.distrust_until IS 'Null for no end.';
COMMENT ON COLUMN hitl.workflows.erasing IS 'Its purge has begun, and has yet to finish.';
COMMENT ON COLUMN hitl.workflows.parent_id IS 'Of a fork: its parent''s `workflow_id`.';
COMMENT ON COLUMN hitl.workflows.forkers IS 'The people who forked it, or an ancestor.';
COMMENT ON COLUMN hitl.workflows.copied_masks IS 'What to hide in the messages it copied.';
COMMENT ON COLUMN hitl.workflows.traceparent IS 'Of its first span, if that was traced.';
ALTER TABLE hitl.workflows ALTER COLUMN key ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME hitl.workflows_key_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO hitl.alembic_version VALUES
	('0018');
INSERT INTO hitl.approvals OVERRIDING SYSTEM VALUE VALUES
	('apr_c77c5c93bf79a6128bef', 1, 'PENDING', 'refund', '{"order_id":"by-card","cents":8000}', 'MEDIUM', '[{"name":"large-refund","reason":"This tool needs approval when params.cents > 5000 && params.cents <= 100000."}]', '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', '{support}', NULL, NULL, NULL, '2026-03-02 13:00:00.090504+00', '1 day', NULL, 1, 'default', 'by-card', 'call_e89c563b87ab5b3947ea', '[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}]', '2026-03-02 09:15:00.090504+00', NULL, false, NULL, '2026-03-02 09:00:00.090504+00', NULL, '{}', NULL, NULL, NULL, NULL, NULL, NULL, '["call_e89c563b87ab5b3947ea","by-card","default","refund",{"order_id":"by-card","cents":8000}]', '["help me",""]', '{}'),
	('apr_1f130daa5131766d7199', 2, 'PENDING', 'refund', '{"order_id":"by-link","cents":8000}', 'MEDIUM', '[{"name":"large-refund","reason":"This tool needs approval when params.cents > 5000 && params.cents <= 100000."}]', '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', '{support}', NULL, NULL, NULL, '2026-03-02 13:00:03.091279+00', '1 day', NULL, 2, 'default', 'by-link', 'call_8d2288791c1e5a8539a7', '[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}]', '2026-03-02 09:15:03.091279+00', NULL, false, NULL, '2026-03-02 09:00:03.091279+00', NULL, '{}', NULL, NULL, NULL, NULL, NULL, NULL, '["call_8d2288791c1e5a8539a7","by-link","default","refund",{"order_id":"by-link","cents":8000}]', '["help me",""]', '{}'),
	('apr_d5feefb628ec1f4387d1', 3, 'PENDING', 'refund', '{"order_id":"quorum","cents":200000}', 'MEDIUM', '[{"name":"huge-refund","reason":"This tool needs approval when params.cents > 100000."}]', '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', '{finance}', NULL, NULL, NULL, '2026-03-02 13:00:06.115666+00', '1 day', NULL, 3, 'default', 'quorum', 'call_76bccbb3d61edf26072c', '[{"group":"finance","quorum":2,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}]', '2026-03-02 09:15:06.115666+00', NULL, false, 'The group finance has no `slack_channel` in the policy, so it was not told.', '2026-03-02 09:00:06.115666+00', NULL, '{}', NULL, NULL, NULL, NULL, NULL, NULL, '["call_76bccbb3d61edf26072c","quorum","default","refund",{"order_id":"quorum","cents":200000}]', '["help me",""]', '{}'),
	('apr_c6e6ce4f1599fc4bc6e7', 4, 'PENDING', 'charge', '{"card":"4242424242424242","cents":900}', 'HIGH', '[{"name":"high-risk","reason":"Every high-risk call needs approval."}]', '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', '{support}', NULL, NULL, NULL, '2026-03-02 13:00:18.19454+00', '1 day', NULL, 6, 'default', 'sensitive', 'call_bed6628cc4b754d7cac7', '[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}]', '2026-03-02 09:15:18.19454+00', NULL, false, NULL, '2026-03-02 09:00:18.19454+00', NULL, '{card}', NULL, NULL, NULL, NULL, NULL, NULL, '["call_bed6628cc4b754d7cac7","sensitive","default","charge",{"cents":900}]', '', '{}'),
	('apr_78a5037961fb18f7f25b', 5, 'PENDING', 'refund', '{"order_id":"fork","cents":100}', 'MEDIUM', '[{"name":"forked","reason":"This is a fork of workflow parent, which may have done this already."}]', '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', '{support}', NULL, NULL, NULL, '2026-03-02 13:00:24.226252+00', '1 day', NULL, 8, 'default', 'wf_091705ef4699126a6db1', 'call_f3186cc9b2dba89091f2', '[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}]', '2026-03-02 09:15:24.226252+00', NULL, false, NULL, '2026-03-02 09:00:24.226252+00', NULL, '{}', NULL, NULL, NULL, NULL, NULL, NULL, '["call_f3186cc9b2dba89091f2","wf_091705ef4699126a6db1","default","refund",{"order_id":"fork","cents":100}]', '["help me",""]', '{}'),
	('apr_d8d1fdc1a2415e7ac4ef', 6, 'APPROVED', 'ship', '{"order_id":"held"}', 'HIGH', '[{"name":"high-risk","reason":"Every high-risk call needs approval."}]', '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', '{support}', NULL, NULL, NULL, '2026-03-02 13:00:24.406618+00', '1 day', NULL, 9, 'default', 'held', 'call_edd46d841e285ded3eaf', '[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}]', '2026-03-02 09:15:24.406618+00', NULL, false, NULL, '2026-03-02 09:00:24.406618+00', '2026-03-02 09:00:27.405695+00', '{}', NULL, NULL, NULL, NULL, NULL, NULL, '["call_edd46d841e285ded3eaf","held","default","ship",{"order_id":"held"}]', '["help me",""]', '{}'),
	('apr_955fa23c1778b7a939ca', 7, 'APPROVED', 'migrate', '{"sql":"DROP TABLE drafts"}', 'HIGH', '[{"name":"high-risk","reason":"Every high-risk call needs approval."}]', '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', '{support}', NULL, NULL, NULL, '2026-03-02 13:00:30.42055+00', '1 day', NULL, 10, 'default', 'external', 'call_2480373fa6b04a2f4b11', '[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}]', '2026-03-02 09:15:30.42055+00', NULL, false, NULL, '2026-03-02 09:00:30.42055+00', '2026-03-02 09:00:33.44258+00', '{}', NULL, NULL, NULL, NULL, NULL, NULL, '["call_2480373fa6b04a2f4b11","external","default","migrate",{"sql":"drop table drafts"}]', '["",""]', '{}');
INSERT INTO hitl.audit_events OVERRIDING SYSTEM VALUE VALUES
	(1, '2026-03-02 09:00:00.040926+00', 'token.created', 'operator', 'CLI', 'default', NULL, NULL, NULL, NULL, '9693288e8342c41cc1f1322929b828ba', '{"token_id":"tok_608b07869c314d3b7d7e","role":"AGENT"}', NULL, '439c34c4-2997-439a-9f83-39899f03cc7b'),
	(2, '2026-03-02 09:00:00.040926+00', 'token.created', 'operator', 'CLI', 'default', NULL, NULL, NULL, NULL, 'dafed6779b45491045ff3440433beea5', '{"token_id":"tok_45a3e7bc8892ea4aa729","role":"ADMIN"}', NULL, '1a5d170c-2bca-43ae-9ef3-8ac53ab69f70'),
	(3, '2026-03-02 09:00:00.040926+00', 'token.created', 'operator', 'CLI', 'default', NULL, NULL, NULL, NULL, 'e696dcf8404f2e7a2bd38455a004782d', '{"token_id":"tok_4073fdecaa31f84d3dc8","role":"REVIEWER","email":"ana@example.com"}', NULL, 'c51901e6-c630-41c5-8479-22d881bf38d6'),
	(4, '2026-03-02 09:00:00.040926+00', 'token.created', 'operator', 'CLI', 'default', NULL, NULL, NULL, NULL, 'f72e6486a0d5db9e159475811ab34e50', '{"token_id":"tok_c7bf2cf82a974e633786","role":"REVIEWER","email":"fay@example.com"}', NULL, '4be8e821-a221-46f7-b2d1-836425fd77b7'),
	(5, '2026-03-02 09:00:00.040926+00', 'token.created', 'operator', 'CLI', 'default', NULL, NULL, NULL, NULL, '5b4d6c14e1e63e4a9349ea79e53b38af', '{"token_id":"tok_4e0ce63918098c739963","role":"REVIEWER","email":"gus@example.com"}', NULL, '09c8f269-0ce9-4672-8983-abfc8b99cb7a'),
	(6, '2026-03-02 09:00:00.060636+00', 'workflow.started', 'tok_608b07869c314d3b7d7e', 'API', 'default', 'by-card', NULL, NULL, 'claude-sonnet-5-6', '19f522ad2870f509c76170c5ecd1cbc1', '{"agent":"clerk","pin_digest":"da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de"}', NULL, '1270531e-a336-4c09-b0fd-36b1d50a4581'),
	(7, '2026-03-02 09:00:00.247433+00', 'checkpoint.saved', 'hitl', 'SYSTEM', 'default', 'by-card', NULL, NULL, 'claude-sonnet-5-6', '19f522ad2870f509c76170c5ecd1cbc1', '{"checkpoint_id":1,"tokens":{"input":269,"output":29,"cache_read":0}}', NULL, 'e24111e8-75e9-42d7-b37d-a42dce625f88'),
	(8, '2026-03-02 09:00:00.247433+00', 'call.requested', 'hitl', 'SYSTEM', 'default', 'by-card', 'call_e89c563b87ab5b3947ea', NULL, 'claude-sonnet-5-6', '19f522ad2870f509c76170c5ecd1cbc1', '{"tool":"refund","tool_use_id":"toolu_85d826c8fea5f6acc68d","checkpoint_id":1,"risk_tier":"MEDIUM","verdict":"ASK","rules":["large-refund"],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641"}', '\x82f515623a5c158e6bb72966952c9126269a8d582dff0851662a2d75df4bc40b', 'aa1b4642-6f89-421e-a79a-e1d7c9598f96'),
	(9, '2026-03-02 09:00:00.247433+00', 'approval.requested', 'hitl', 'SYSTEM', 'default', 'by-card', 'call_e89c563b87ab5b3947ea', 'apr_c77c5c93bf79a6128bef', 'claude-sonnet-5-6', '19f522ad2870f509c76170c5ecd1cbc1', '{"tool":"refund","risk_tier":"MEDIUM","rules":[{"name":"large-refund","reason":"This tool needs approval when params.cents > 5000 && params.cents <= 100000."}],"requirements":[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641","expires_at":"2026-03-02T13:00:00.090504+00:00"}', '\xd2f83f8c4361d7613c2785b4172d8557e2f4aada16825f0e11da0d7f358d0085', '220185a2-7645-46ed-aab3-8a48163ad79e'),
	(10, '2026-03-02 09:00:00.247433+00', 'workflow.paused', 'hitl', 'SYSTEM', 'default', 'by-card', NULL, NULL, 'claude-sonnet-5-6', '19f522ad2870f509c76170c5ecd1cbc1', '{"status":"PAUSED_FOR_APPROVAL"}', NULL, '1a69f999-7901-4fbb-bd10-beb1e32fd5ba'),
	(11, '2026-03-02 09:00:03.081271+00', 'workflow.started', 'tok_608b07869c314d3b7d7e', 'API', 'default', 'by-link', NULL, NULL, 'claude-sonnet-5-6', '4c12d5d74c40fa06c9ff9552f85176ae', '{"agent":"clerk","pin_digest":"da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de"}', NULL, '60971962-e258-469b-a6f1-f3c8516d2ebd'),
	(12, '2026-03-02 09:00:03.098528+00', 'checkpoint.saved', 'hitl', 'SYSTEM', 'default', 'by-link', NULL, NULL, 'claude-sonnet-5-6', '4c12d5d74c40fa06c9ff9552f85176ae', '{"checkpoint_id":1,"tokens":{"input":269,"output":29,"cache_read":0}}', NULL, '7088ee13-b8b8-4674-b002-9c1084e1f94f'),
	(13, '2026-03-02 09:00:03.098528+00', 'call.requested', 'hitl', 'SYSTEM', 'default', 'by-link', 'call_8d2288791c1e5a8539a7', NULL, 'claude-sonnet-5-6', '4c12d5d74c40fa06c9ff9552f85176ae', '{"tool":"refund","tool_use_id":"toolu_9145f4c53a89abc4e1fc","checkpoint_id":1,"risk_tier":"MEDIUM","verdict":"ASK","rules":["large-refund"],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641"}', '\x273ff0e74578f61ac76988bffc9edf7c4e25f3685b5fc391cabb699b3a0be246', '93291e7b-93e5-4f4c-8ce9-a8899a6c22bf'),
	(14, '2026-03-02 09:00:03.098528+00', 'approval.requested', 'hitl', 'SYSTEM', 'default', 'by-link', 'call_8d2288791c1e5a8539a7', 'apr_1f130daa5131766d7199', 'claude-sonnet-5-6', '4c12d5d74c40fa06c9ff9552f85176ae', '{"tool":"refund","risk_tier":"MEDIUM","rules":[{"name":"large-refund","reason":"This tool needs approval when params.cents > 5000 && params.cents <= 100000."}],"requirements":[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641","expires_at":"2026-03-02T13:00:03.091279+00:00"}', '\xff541cbf55cf95fb4d0e179fa8a87e14c9ac2775ae1551750b63f712c1e5460c', 'abe1d53c-4f4f-4a29-a8a2-e5cc6c2aad10'),
	(15, '2026-03-02 09:00:03.098528+00', 'workflow.paused', 'hitl', 'SYSTEM', 'default', 'by-link', NULL, NULL, 'claude-sonnet-5-6', '4c12d5d74c40fa06c9ff9552f85176ae', '{"status":"PAUSED_FOR_APPROVAL"}', NULL, '50098b02-3c64-49a9-ac52-364befc019a9'),
	(16, '2026-03-02 09:00:06.100572+00', 'workflow.started', 'tok_608b07869c314d3b7d7e', 'API', 'default', 'quorum', NULL, NULL, 'claude-sonnet-5-6', '4d838490aa7231d6712513074c09d3f6', '{"agent":"clerk","pin_digest":"da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de"}', NULL, '476e3a73-7525-4212-a7dd-857733abf783'),
	(17, '2026-03-02 09:00:06.125975+00', 'checkpoint.saved', 'hitl', 'SYSTEM', 'default', 'quorum', NULL, NULL, 'claude-sonnet-5-6', '4d838490aa7231d6712513074c09d3f6', '{"checkpoint_id":1,"tokens":{"input":269,"output":30,"cache_read":0}}', NULL, '80b4fa97-9c22-4c12-8cb8-5183e0623412'),
	(18, '2026-03-02 09:00:06.125975+00', 'call.requested', 'hitl', 'SYSTEM', 'default', 'quorum', 'call_76bccbb3d61edf26072c', NULL, 'claude-sonnet-5-6', '4d838490aa7231d6712513074c09d3f6', '{"tool":"refund","tool_use_id":"toolu_818de071dd617786a3c4","checkpoint_id":1,"risk_tier":"MEDIUM","verdict":"ASK","rules":["huge-refund"],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641"}', '\x4869732639af6cca0ca8f74260b95920981dfc8f4135e766e0bf6ce3aa4b6626', '22322390-5505-433f-bdf2-d213a9e0e507'),
	(19, '2026-03-02 09:00:06.125975+00', 'approval.requested', 'hitl', 'SYSTEM', 'default', 'quorum', 'call_76bccbb3d61edf26072c', 'apr_d5feefb628ec1f4387d1', 'claude-sonnet-5-6', '4d838490aa7231d6712513074c09d3f6', '{"tool":"refund","risk_tier":"MEDIUM","rules":[{"name":"huge-refund","reason":"This tool needs approval when params.cents > 100000."}],"requirements":[{"group":"finance","quorum":2,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641","expires_at":"2026-03-02T13:00:06.115666+00:00"}', '\xbddc9a5bb35c548ce9f72358582fb0f6d87133f1eed1bc28f6b6aa4d7e9bcde9', 'eb4b9af3-1fbe-4206-8446-5eebf7b1b9d2'),
	(20, '2026-03-02 09:00:06.125975+00', 'workflow.paused', 'hitl', 'SYSTEM', 'default', 'quorum', NULL, NULL, 'claude-sonnet-5-6', '4d838490aa7231d6712513074c09d3f6', '{"status":"PAUSED_FOR_APPROVAL"}', NULL, '041ddaaa-9ace-4100-8a4a-60532fd00e32'),
	(21, '2026-03-02 09:00:09.127976+00', 'decision.recorded', 'fay@example.com', 'API', 'default', 'quorum', 'call_76bccbb3d61edf26072c', 'apr_d5feefb628ec1f4387d1', 'claude-sonnet-5-6', '4d838490aa7231d6712513074c09d3f6', '{"decision":"APPROVED","reason":"Checked","account":"tok_c7bf2cf82a974e633786"}', NULL, '3f6ece33-bb1f-43cf-a8e0-6f860df0a278'),
	(22, '2026-03-02 09:00:12.139156+00', 'workflow.started', 'tok_608b07869c314d3b7d7e', 'API', 'default', 'unknown', NULL, NULL, 'claude-sonnet-5-6', '2ef1e7eefd0a9257084fef8172f64b96', '{"agent":"clerk","pin_digest":"da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de"}', NULL, '1099dc9e-97ed-4174-acfd-88e68f357cf8'),
	(23, '2026-03-02 09:00:12.16013+00', 'checkpoint.saved', 'hitl', 'SYSTEM', 'default', 'unknown', NULL, NULL, 'claude-sonnet-5-6', '2ef1e7eefd0a9257084fef8172f64b96', '{"checkpoint_id":1,"tokens":{"input":269,"output":29,"cache_read":0}}', NULL, '5a388713-bcda-4315-b79b-cada7c971240'),
	(24, '2026-03-02 09:00:12.16013+00', 'call.requested', 'hitl', 'SYSTEM', 'default', 'unknown', 'call_afa55cdf90639ae11b3d', NULL, 'claude-sonnet-5-6', '2ef1e7eefd0a9257084fef8172f64b96', '{"tool":"refund","tool_use_id":"toolu_1aa48f5f8e599aab1d96","checkpoint_id":1,"risk_tier":"MEDIUM","verdict":"ALLOW","rules":[],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641"}', '\x26150fdf54587ebc06cc13ce4dae34893cd69caef51386fa5d0b9d898f0c0bea', 'e8ae029c-9830-4e31-a543-34ba43f45fd1'),
	(25, '2026-03-02 09:00:12.176668+00', 'call.started', 'hitl', 'SYSTEM', 'default', 'unknown', 'call_afa55cdf90639ae11b3d', NULL, 'claude-sonnet-5-6', '2ef1e7eefd0a9257084fef8172f64b96', '{"attempt":1,"idempotency_key":"7bbb9e6d-55fc-45cc-8c31-348b0f88926d"}', NULL, '77345e6b-ae74-40d5-8654-14a8f6d75a63'),
	(26, '2026-03-02 09:00:12.19985+00', 'call.unknown', 'hitl', 'SYSTEM', 'default', 'unknown', 'call_afa55cdf90639ae11b3d', NULL, 'claude-sonnet-5-6', '2ef1e7eefd0a9257084fef8172f64b96', '{"attempt":1}', '\x8837da2beecda20844b06654bc5d27f1b037eff0788643115a5ed5f8e9909982', 'de5a55fa-15ce-4ea9-91f8-da0002338f72'),
	(27, '2026-03-02 09:00:12.19985+00', 'resolution.requested', 'hitl', 'SYSTEM', 'default', 'unknown', 'call_afa55cdf90639ae11b3d', NULL, 'claude-sonnet-5-6', '2ef1e7eefd0a9257084fef8172f64b96', '{"attempt":1,"groups":["support"]}', NULL, '71a2a031-44df-4192-8ec6-0427d5e18a93'),
	(28, '2026-03-02 09:00:12.19985+00', 'workflow.paused', 'hitl', 'SYSTEM', 'default', 'unknown', NULL, NULL, 'claude-sonnet-5-6', '2ef1e7eefd0a9257084fef8172f64b96', '{"status":"PAUSED_FOR_RESOLUTION"}', NULL, 'ff6dea39-a785-4a95-9e9b-9cbd48c8f3d2'),
	(29, '2026-03-02 09:00:15.162183+00', 'workflow.started', 'tok_608b07869c314d3b7d7e', 'API', 'default', 'total', NULL, NULL, 'claude-sonnet-5-6', '23ff33eb65416e784a32a9ccb4f89f87', '{"agent":"clerk","pin_digest":"da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de"}', NULL, 'b5d4bb3f-c8ae-4ae3-9657-30e37d3488c4'),
	(30, '2026-03-02 09:00:15.201794+00', 'checkpoint.saved', 'hitl', 'SYSTEM', 'default', 'total', NULL, NULL, 'claude-sonnet-5-6', '23ff33eb65416e784a32a9ccb4f89f87', '{"checkpoint_id":1,"tokens":{"input":269,"output":27,"cache_read":0}}', NULL, 'c7b1209d-4e4e-4ff6-a78f-068026c1d1ef'),
	(31, '2026-03-02 09:00:15.201794+00', 'call.requested', 'hitl', 'SYSTEM', 'default', 'total', 'call_55c560eab3201f28b536', NULL, 'claude-sonnet-5-6', '23ff33eb65416e784a32a9ccb4f89f87', '{"tool":"pay","tool_use_id":"toolu_c2602f5deca376904073","checkpoint_id":1,"risk_tier":"MEDIUM","verdict":"ALLOW","rules":[],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641"}', '\x796e15cf0cd58b497377219d4db8f9d0095c9c224f54ebd5d97028637f321cd8', 'bbfea784-aaa5-4ee6-9d0c-781fcba0af71'),
	(32, '2026-03-02 09:00:15.20799+00', 'call.started', 'hitl', 'SYSTEM', 'default', 'total', 'call_55c560eab3201f28b536', NULL, 'claude-sonnet-5-6', '23ff33eb65416e784a32a9ccb4f89f87', '{"attempt":1,"idempotency_key":"e898237c-3344-43bc-839d-45e76697a2ea"}', NULL, '6afe28a8-77eb-47f9-a30a-d8a83cbddc11'),
	(33, '2026-03-02 09:00:15.213351+00', 'call.succeeded', 'hitl', 'SYSTEM', 'default', 'total', 'call_55c560eab3201f28b536', NULL, 'claude-sonnet-5-6', '23ff33eb65416e784a32a9ccb4f89f87', '{"attempt":1}', '\xea7ffc9a65e3bf446a792bd627e6aaa05f142db22c12bc3017ee752b54fc97dd', '16cbd567-5389-4ea9-aa26-c7eb2fbf3c0a'),
	(34, '2026-03-02 09:00:15.222784+00', 'checkpoint.saved', 'hitl', 'SYSTEM', 'default', 'total', NULL, NULL, 'claude-sonnet-5-6', '23ff33eb65416e784a32a9ccb4f89f87', '{"checkpoint_id":2}', NULL, '3f1038f5-6f19-4d01-968c-ab46335a71d9'),
	(35, '2026-03-02 09:00:15.225768+00', 'checkpoint.saved', 'hitl', 'SYSTEM', 'default', 'total', NULL, NULL, 'claude-sonnet-5-6', '23ff33eb65416e784a32a9ccb4f89f87', '{"checkpoint_id":3,"tokens":{"input":332,"output":8,"cache_read":0}}', NULL, '5736b037-c412-46ff-858f-ef57dc011689'),
	(36, '2026-03-02 09:00:15.225768+00', 'workflow.completed', 'hitl', 'SYSTEM', 'default', 'total', NULL, NULL, 'claude-sonnet-5-6', '23ff33eb65416e784a32a9ccb4f89f87', '{"status":"COMPLETED"}', NULL, 'c0320c23-69e9-4c83-8a30-9aa4d6848e5a'),
	(37, '2026-03-02 09:00:18.180853+00', 'workflow.started', 'tok_608b07869c314d3b7d7e', 'API', 'default', 'sensitive', NULL, NULL, 'claude-sonnet-5-6', '5269e17ff3278a65f5de3b555b9973d1', '{"agent":"clerk","pin_digest":"da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de"}', NULL, '33c99ea1-4b1b-48b4-a12e-227282a1159b'),
	(38, '2026-03-02 09:00:18.209776+00', 'checkpoint.saved', 'hitl', 'SYSTEM', 'default', 'sensitive', NULL, NULL, 'claude-sonnet-5-6', '5269e17ff3278a65f5de3b555b9973d1', '{"checkpoint_id":1,"tokens":{"input":273,"output":30,"cache_read":0}}', NULL, '2d3b063f-85a4-4bb0-a42d-85add09b2b45'),
	(39, '2026-03-02 09:00:18.209776+00', 'call.requested', 'hitl', 'SYSTEM', 'default', 'sensitive', 'call_bed6628cc4b754d7cac7', NULL, 'claude-sonnet-5-6', '5269e17ff3278a65f5de3b555b9973d1', '{"tool":"charge","tool_use_id":"toolu_728e5421c21c6c8f0984","checkpoint_id":1,"risk_tier":"HIGH","verdict":"ASK","rules":["high-risk"],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641"}', '\x31e59b9d5c6cb48355053ae616a9f4626f8651faa874c867c3f37bfee9d47774', '6f9387b5-4c66-4ddf-9bb6-892bcae6aecd'),
	(40, '2026-03-02 09:00:18.209776+00', 'approval.requested', 'hitl', 'SYSTEM', 'default', 'sensitive', 'call_bed6628cc4b754d7cac7', 'apr_c6e6ce4f1599fc4bc6e7', 'claude-sonnet-5-6', '5269e17ff3278a65f5de3b555b9973d1', '{"tool":"charge","risk_tier":"HIGH","rules":[{"name":"high-risk","reason":"Every high-risk call needs approval."}],"requirements":[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641","expires_at":"2026-03-02T13:00:18.194540+00:00"}', '\xbd403094105002e2a1d5819631ff6a7ae1f80770434e7efece322a0e2e911f48', 'f879b81c-fd8e-4d39-aa10-2fb3ca6810e6'),
	(41, '2026-03-02 09:00:18.209776+00', 'workflow.paused', 'hitl', 'SYSTEM', 'default', 'sensitive', NULL, NULL, 'claude-sonnet-5-6', '5269e17ff3278a65f5de3b555b9973d1', '{"status":"PAUSED_FOR_APPROVAL"}', NULL, 'b4e94cd2-6da0-4d09-bd8b-b468ac3744c9'),
	(42, '2026-03-02 09:00:21.195919+00', 'workflow.started', 'tok_608b07869c314d3b7d7e', 'API', 'default', 'parent', NULL, NULL, 'claude-sonnet-5-6', '5f8cff196b0d6708c5d460d63979c314', '{"agent":"clerk","pin_digest":"da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de"}', NULL, 'ba26a724-cfb6-4713-9c5f-bbea5cc74135'),
	(43, '2026-03-02 09:00:21.207572+00', 'checkpoint.saved', 'hitl', 'SYSTEM', 'default', 'parent', NULL, NULL, 'claude-sonnet-5-6', '5f8cff196b0d6708c5d460d63979c314', '{"checkpoint_id":1,"tokens":{"input":269,"output":10,"cache_read":0}}', NULL, 'd17940e0-912f-4ca8-90d2-083ddd1b8a78'),
	(44, '2026-03-02 09:00:21.207572+00', 'workflow.completed', 'hitl', 'SYSTEM', 'default', 'parent', NULL, NULL, 'claude-sonnet-5-6', '5f8cff196b0d6708c5d460d63979c314', '{"status":"COMPLETED"}', NULL, '901a9c6f-0f61-411c-b800-7af3dea0bd0a'),
	(45, '2026-03-02 09:00:24.219549+00', 'workflow.forked', 'test', 'API', 'default', 'parent', NULL, NULL, 'claude-sonnet-5-6', '5f8cff196b0d6708c5d460d63979c314', '{"parent_id":"parent","fork_id":"wf_091705ef4699126a6db1","checkpoint_id":1,"changed":["input"]}', NULL, '6e8061a8-31e2-42db-86df-d5cbbb172d69'),
	(46, '2026-03-02 09:00:24.219549+00', 'workflow.started', 'test', 'API', 'default', 'wf_091705ef4699126a6db1', NULL, NULL, 'claude-sonnet-5-6', '29879626660248063adf306a3ca24520', '{"agent":"clerk","pin_digest":"da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de"}', NULL, '58219647-d8ba-49ba-acda-2722c4e65545'),
	(47, '2026-03-02 09:00:24.219549+00', 'workflow.forked', 'test', 'API', 'default', 'wf_091705ef4699126a6db1', NULL, NULL, 'claude-sonnet-5-6', '29879626660248063adf306a3ca24520', '{"parent_id":"parent","fork_id":"wf_091705ef4699126a6db1","checkpoint_id":1,"changed":["input"]}', '\x6210e0f9d2407c51c15e97612df649354d24d8389382aacdc8acbdbea932ccdb', '05af9725-a660-470d-9f81-f74de92cd366'),
	(48, '2026-03-02 09:00:24.232336+00', 'checkpoint.saved', 'hitl', 'SYSTEM', 'default', 'wf_091705ef4699126a6db1', NULL, NULL, 'claude-sonnet-5-6', '29879626660248063adf306a3ca24520', '{"checkpoint_id":2,"tokens":{"input":304,"output":28,"cache_read":0}}', NULL, '2d5b75cd-9ec6-43e4-9b7d-22fe2c168811'),
	(49, '2026-03-02 09:00:24.232336+00', 'call.requested', 'hitl', 'SYSTEM', 'default', 'wf_091705ef4699126a6db1', 'call_f3186cc9b2dba89091f2', NULL, 'claude-sonnet-5-6', '29879626660248063adf306a3ca24520', '{"tool":"refund","tool_use_id":"toolu_2676c6410f3d228bbc2a","checkpoint_id":2,"risk_tier":"MEDIUM","verdict":"ASK","rules":["forked"],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641"}', '\x0391bbf41761435f06ac131ef22c630045f0fea7217f6da4e0276e245a2b91d4', '98b6e6c2-400a-4e83-aa09-ef98419b02e6'),
	(50, '2026-03-02 09:00:24.232336+00', 'approval.requested', 'hitl', 'SYSTEM', 'default', 'wf_091705ef4699126a6db1', 'call_f3186cc9b2dba89091f2', 'apr_78a5037961fb18f7f25b', 'claude-sonnet-5-6', '29879626660248063adf306a3ca24520', '{"tool":"refund","risk_tier":"MEDIUM","rules":[{"name":"forked","reason":"This is a fork of workflow parent, which may have done this already."}],"requirements":[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641","expires_at":"2026-03-02T13:00:24.226252+00:00"}', '\x0940277491cd30a66602f0617b3b33cb454a1003b63861afcabed9f09326b7da', '2ccf7cf5-e62d-44be-8770-13a26cd893e4'),
	(51, '2026-03-02 09:00:24.232336+00', 'workflow.paused', 'hitl', 'SYSTEM', 'default', 'wf_091705ef4699126a6db1', NULL, NULL, 'claude-sonnet-5-6', '29879626660248063adf306a3ca24520', '{"status":"PAUSED_FOR_APPROVAL"}', NULL, '85e4893f-8856-47ae-a31b-3ad9e6c157af'),
	(52, '2026-03-02 09:00:24.388249+00', 'hold.placed', 'operator', 'CLI', 'default', NULL, NULL, NULL, NULL, 'dd8803f8673656038066b43ec2cc8a17', '{"held_tenant":"*","tool":"ship","reason":"The depot is closed"}', NULL, '8ca450a2-d9a4-41c9-a5ed-f2b8b8741323'),
	(53, '2026-03-02 09:00:24.394027+00', 'workflow.started', 'tok_608b07869c314d3b7d7e', 'API', 'default', 'held', NULL, NULL, 'claude-sonnet-5-6', '94e24aab088c7c840309d5e21fe79e3b', '{"agent":"clerk","pin_digest":"da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de"}', NULL, '89d8c109-e2b0-40d5-81d1-65e864aec70a'),
	(54, '2026-03-02 09:00:24.412944+00', 'checkpoint.saved', 'hitl', 'SYSTEM', 'default', 'held', NULL, NULL, 'claude-sonnet-5-6', '94e24aab088c7c840309d5e21fe79e3b', '{"checkpoint_id":1,"tokens":{"input":269,"output":25,"cache_read":0}}', NULL, '9e6a4ae0-51a2-42be-8b61-9273d95584ac'),
	(55, '2026-03-02 09:00:24.412944+00', 'call.requested', 'hitl', 'SYSTEM', 'default', 'held', 'call_edd46d841e285ded3eaf', NULL, 'claude-sonnet-5-6', '94e24aab088c7c840309d5e21fe79e3b', '{"tool":"ship","tool_use_id":"toolu_e48528dc2dac0aa0ecc2","checkpoint_id":1,"risk_tier":"HIGH","verdict":"ASK","rules":["high-risk"],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641"}', '\x4c5452e140984d6beabc1a73e1d16783029eb44d43de6e0e5fb0480422e73b57', '1ce8593a-ed41-4fc1-acb9-c28c3ec7c5b7'),
	(56, '2026-03-02 09:00:24.412944+00', 'approval.requested', 'hitl', 'SYSTEM', 'default', 'held', 'call_edd46d841e285ded3eaf', 'apr_d8d1fdc1a2415e7ac4ef', 'claude-sonnet-5-6', '94e24aab088c7c840309d5e21fe79e3b', '{"tool":"ship","risk_tier":"HIGH","rules":[{"name":"high-risk","reason":"Every high-risk call needs approval."}],"requirements":[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641","expires_at":"2026-03-02T13:00:24.406618+00:00"}', '\x8f72a2b1ff87b3f8b721012ee41a93d26dae65ba8b50bbc71c1f26c45719d070', '8cb27302-6639-437f-9147-e1ea86d9c9e0'),
	(57, '2026-03-02 09:00:24.412944+00', 'workflow.paused', 'hitl', 'SYSTEM', 'default', 'held', NULL, NULL, 'claude-sonnet-5-6', '94e24aab088c7c840309d5e21fe79e3b', '{"status":"PAUSED_FOR_APPROVAL"}', NULL, 'a93d382d-d464-4d86-9190-0435235ae37c'),
	(58, '2026-03-02 09:00:27.416111+00', 'decision.recorded', 'ana@example.com', 'API', 'default', 'held', 'call_edd46d841e285ded3eaf', 'apr_d8d1fdc1a2415e7ac4ef', 'claude-sonnet-5-6', '94e24aab088c7c840309d5e21fe79e3b', '{"decision":"APPROVED","reason":"Checked","account":"tok_4073fdecaa31f84d3dc8"}', NULL, '9b66f88f-a601-422b-95fd-9587ed1ad2dc'),
	(59, '2026-03-02 09:00:27.416111+00', 'approval.approved', 'ana@example.com', 'API', 'default', 'held', 'call_edd46d841e285ded3eaf', 'apr_d8d1fdc1a2415e7ac4ef', 'claude-sonnet-5-6', '94e24aab088c7c840309d5e21fe79e3b', '{"reason":"Checked","approvers":["ana@example.com"],"account":"tok_4073fdecaa31f84d3dc8"}', NULL, 'c94c4aad-7111-409a-92ea-f54b43051917'),
	(60, '2026-03-02 09:00:27.416111+00', 'workflow.resumed', 'hitl', 'SYSTEM', 'default', 'held', NULL, NULL, 'claude-sonnet-5-6', '94e24aab088c7c840309d5e21fe79e3b', '{"status":"RUNNING"}', NULL, '5bad2834-0003-4815-a4fa-a7d691bb6421'),
	(61, '2026-03-02 09:00:27.436206+00', 'call.held', 'hitl', 'SYSTEM', 'default', 'held', 'call_edd46d841e285ded3eaf', 'apr_d8d1fdc1a2415e7ac4ef', 'claude-sonnet-5-6', '94e24aab088c7c840309d5e21fe79e3b', '{"reason":"Held by operator: The depot is closed"}', NULL, 'a2a1d8ee-33fe-440b-961f-6ae8cda7f34e'),
	(62, '2026-03-02 09:00:30.435784+00', 'workflow.started', 'tok_608b07869c314d3b7d7e', 'API', 'default', 'external', NULL, NULL, NULL, 'f31bdf1d037699f4919ba0c432e2fedb', '{"external":true}', NULL, 'b7ffc7fc-773d-42c1-985f-ed5ee16b77bc'),
	(63, '2026-03-02 09:00:30.435784+00', 'call.requested', 'tok_608b07869c314d3b7d7e', 'API', 'default', 'external', 'call_2480373fa6b04a2f4b11', NULL, NULL, 'f31bdf1d037699f4919ba0c432e2fedb', '{"tool":"migrate","tool_use_id":"step-7","risk_tier":"HIGH","verdict":"ASK","rules":["high-risk"],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641"}', '\xe5df6e2951ee7e0d3ae32f47cec3b27fabe35a449bb16d31b8995888daee94eb', '26f9eaf0-e668-4d83-8cc8-7295c5fb7155'),
	(64, '2026-03-02 09:00:30.435784+00', 'approval.requested', 'hitl', 'SYSTEM', 'default', 'external', 'call_2480373fa6b04a2f4b11', 'apr_955fa23c1778b7a939ca', NULL, 'f31bdf1d037699f4919ba0c432e2fedb', '{"tool":"migrate","risk_tier":"HIGH","rules":[{"name":"high-risk","reason":"Every high-risk call needs approval."}],"requirements":[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}],"policy_digest":"3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641","expires_at":"2026-03-02T13:00:30.420550+00:00"}', '\x52805b90cda3f584fa0782fb00c6980c881eae03d03a38db1182080f27254b90', 'ee0e3576-fd8f-4e4d-ac0b-5b8f8b8954a4'),
	(65, '2026-03-02 09:00:30.435784+00', 'workflow.paused', 'hitl', 'SYSTEM', 'default', 'external', NULL, NULL, NULL, 'f31bdf1d037699f4919ba0c432e2fedb', '{"status":"PAUSED_FOR_APPROVAL"}', NULL, '954839a7-800e-4fce-9561-e5d0947c3132'),
	(66, '2026-03-02 09:00:33.449152+00', 'decision.recorded', 'ana@example.com', 'API', 'default', 'external', 'call_2480373fa6b04a2f4b11', 'apr_955fa23c1778b7a939ca', NULL, 'f31bdf1d037699f4919ba0c432e2fedb', '{"decision":"APPROVED","reason":"Checked","account":"tok_4073fdecaa31f84d3dc8"}', NULL, 'f09a60d3-1b99-414b-80d6-c106b96772e0'),
	(67, '2026-03-02 09:00:33.449152+00', 'approval.approved', 'ana@example.com', 'API', 'default', 'external', 'call_2480373fa6b04a2f4b11', 'apr_955fa23c1778b7a939ca', NULL, 'f31bdf1d037699f4919ba0c432e2fedb', '{"reason":"Checked","approvers":["ana@example.com"],"account":"tok_4073fdecaa31f84d3dc8"}', NULL, '348e20e3-84d6-4b1f-ae9a-796ae393ce40'),
	(68, '2026-03-02 09:00:33.449152+00', 'workflow.resumed', 'hitl', 'SYSTEM', 'default', 'external', NULL, NULL, NULL, 'f31bdf1d037699f4919ba0c432e2fedb', '{"status":"RUNNING"}', NULL, '8b23a670-7249-44d0-a1ce-442e60faf760');
INSERT INTO hitl.audit_seals VALUES
	(1, '2026-12-30T02:16:22.973097Z', '0000000000000000000000000000000000000000000000000000000000000000', 'ed25519:6d69a06652c86e4254dd80d28996306a582187da9d9941bf30fe084624de866f', '[[1,"93f20de7b1855d03cd012c3e0faf726e8acd5b81c3977665f42da36f1e03f307"],[2,"f02edfb4a33508b7cc402594d850bdf180214f817a6463c810bd8be17f19279e"],[3,"5e6a8c7273ff0c4c51aed45a661124213a1fc8868c8b32ab94e8824861bdb47a"],[4,"7a77067073d6875e57353e099cd95d9ba6132f2799ab17bd0bb1a2c272209f50"],[5,"67273770ddaae50e8ac9fa139dab98b15349766c54939d039b40781accda045d"],[6,"259763e1a09207f72ba1fbf144eb358cb03141a7b4e7035e443a6910e8b2fb26"],[7,"5f9e3be10cd0c5f6e87d3219eefa0be8e4067cab0edb913984e7bc952ac087af"],[8,"15314ab834265fc9d085e1b5e0840af06a38025b6fd9f8178ee39b5cce11a662"],[9,"8f7a9bc6f70416e0ca0368c439c2857a01cf88a3b1ebe3fce80ac8ac6258cb0f"],[10,"3a1fd02ff76bf49aa91d54dafad6b38edc375b0cff256ad466577e9dcd20c3f2"],[11,"61667191c25a29eb2359cbaac17ae8955c8db74fe34f7e136932201595a9e586"],[12,"8384a54506c3fa89618d739a3db46d2c6cab3c6d567e968e17c1a94157d9c41b"],[13,"b647115447a944daccaef1b8441ea36ba05be0e0846adc8db8b8ac4c9ecf7371"],[14,"d6c34f07435a52dc97bee80727b8d9a3299ac5f74ab00e94b6dc15487b15e2c5"],[15,"44fb862fcfe4a9eb3781bb963cf91eccccd72a54565106a889d76eb5b48dc20e"],[16,"dd74e0f9035e11851bd6471b9453227614e6758efb206680fbb30ac1c8e3f670"],[17,"5213175e0b561e6c28b525464e33f473a05c3afdb058d6ddb334c606f7a070d8"],[18,"fcfe749e7fc2dd043cfbd848c22b8e9a740390fb2df5c746f7104533a06e0cc3"],[19,"08e79a21dd305d856556e27a547cb696537c3887252d47257c03d0f588ecc6b7"],[20,"0907aa6c7c6d4f0f3c36b961f6c758725d9da0db73c089194245a07e8c109dda"],[21,"83174ce4988010377e18a4bd17506c08baec809cc50b3f671c39fe0d7ec9a6b0"],[22,"000ba1eae1a10e2beaa08aa251f70d5528ee8ecffc93aeaea36008569af29141"],[23,"1ce1fa7c69b889f337cf5efba23234c137e87e9aa609ace36e4bd62e87b5ba65"],[24,"c8061b0be63e2582f5abb1eda0f8f46bc2d5f127a17ebf9be58687a82ef92821"],[25,"59f84084f4a851f301e220d6552e4d0ac77b244f33019e8ba8fd03f56b29e642"],[26,"996f94312a20955da4a53410d43ed72c1fa63607eef9246f5b5487b9e66f6f69"],[27,"49dfa048fd093820fa8bda695d32da43b52d17c47f47c6166a6c70551debf370"],[28,"6b32714cd3c4558ad540f621039e02f8130a8b3dc490f0289da787b2fe56d863"],[29,"eeabd60f241d5b7c5080f933b034bde3398bbd8ce61d66748eb9138b968f0745"],[30,"6b3951bf6184e78e3bd2c2fb83f7362e3e6a4220d29df61063b304fbf4c1c76f"],[31,"ab8cffad3aa38e7f1c837fcdf527d79bacc32da2c83f5fd34d72b5c11c51d8b6"],[32,"79f7842d92c9d8c8b80f360258d8d0cdb5a791a3efe7dc1e24c9de310c826fa7"],[33,"508a56431ea9ea4a5c791588ffe4c355ad634a6fff3e56ea9664d8e0c9480831"],[34,"58927954318dc0411196488dc8f78cf4582c425041f6a9ed01aa1fc73c596810"],[35,"bf62744996a5376eb96db18518e88c77919120285b3b436431c9aa50c8d82844"],[36,"788117c18cfce3c2a050360be26ceef46d157b66327a17daf10db69ea129c714"],[37,"ca75c1cb9f0d80fa6bee28d8fdd172416471528bf97137b2405ed4d850178cf9"],[38,"1b4bf62a70dd386282d9db9d1f4dd803cd850b53f79b483d7034d00ceefa353d"],[39,"5e149c7bdae244fae53da2075acbed0cec26d7f6caf099e822e9785a107209c9"],[40,"86746904c4dd178590709224862eef70c00dad964fc70ca4f1d93249c398bb98"],[41,"eb9b3ec22af77479401391dce231f9b2d1d5dac0e0cee64a56f163366b56863f"],[42,"1017cda0c976b958ea91a10cd3b94a41905d738e94636bb50109d7ecfc828c51"],[43,"fffb9934f59d9b9e6153f0dbf43adc553cc208234002af7e2a9aeafc32fdf580"],[44,"c7e674cb2be05bc080bef1b275e1929cddb9fccfae4fd76f516c146da14f46c9"],[45,"fda48b04c24fe1b5ff66b1414884771a37f3ba06f24ab1dbef1170d9686b4ea4"],[46,"ffdb8b78e80777b78bda8b7a31194867617e303122cb437b03018fb257b34654"],[47,"0af633004a954e95380719388f494f36114474a140f5a0a17206b9343d48aee7"],[48,"ff72fd31a647d69b93982d4f523169aac7952100aeb94fe269280a1e63fecea7"],[49,"04aeac68cddce8467e6e207866187ceece8bb9ee89973f79fef36cdc8554b834"],[50,"1f8dbf1d7e87fed61cbf7e9bf5e791e334919590904989ad554a742464d0edc5"],[51,"681ff2d6792ffece4888e37c6573c8a719d94aa9c39c1a2d46c44d4db79562e6"],[52,"68899a49bbb9691360e154d77ee590809a92f96d9e30640b97b424f5de41e400"],[53,"29e66352dfe4f211f4eea2b5c763e56b26bab2ee4ef03c2e87d009ff828efd4c"],[54,"e06dc36845a1f60e97b6dafceddb0e544018b3c2f27aff8a430b5d08b72955bc"],[55,"ea75a4ba88cd67367f84b017c49801dd4c5a3c6b56136a82d6d764a866e60913"],[56,"27dd578c81f4bd987f734ea6cfc952d8120646854c3782b2810de2b6f138ccff"],[57,"69e2e03fbd2a5d72d782df103c4a86010b5d635a4e897aa3ebca7932d5970b97"],[58,"cc0ee0971a537f364f68243c41782a58e921f8df8fe4b517d3bb8dc6f6bbc733"],[59,"91775056e5563832f4f09d683ac7e9df73d1638afb9409ec505448850f957c8c"],[60,"6976696b1b1a6019a44cab7bc6a25acb54d191e138386b17d1a9df7f3878766c"],[61,"aaa89b29ada250733e02ded2976a0678791dc614b2918afda0cdccf100369ff3"],[62,"5f7e6e5c73d9839e60d5d0af3609852bab4ed2f9f886cd1f04e7f90ac31ff3c3"],[63,"1e5732f3684ae15fbd9b64d322122cec1a37909d63b078f6fb9bd7220a06d713"],[64,"4577c6c9a57ee7c44d11d901c721ec47cf96244fe3a2af718c913e9eebbdeac1"],[65,"6f6bd9ee2623ea3e83b7916fbcc7762991ed797c2585aed0fde1a5b720095d97"],[66,"364cb79742194c169639f2014992bcdd810109e8e79c28c583e0840dbd967620"],[67,"40ae0e47d4122327d36ca5a7d1f47a9807521d8a62a4f2a8405c277ead09f8b8"],[68,"c0ba078b51a436b01768fc721c613c161abd5d1fa73f5672385f259190bf07b3"]]', '03e6bf452971abb83ae1bd00eb04b34042ec68970edd878c9f6c0de0260936a4e802f73f68ae693e6798c0d07902a261ce423c8985c006cda6b2ce4ed8620202', 68);
INSERT INTO hitl.audit_values VALUES
	('\x82f515623a5c158e6bb72966952c9126269a8d582dff0851662a2d75df4bc40b', '\xba3c4d76bf8d667df62b7ea32d25a993', '{"params":{"order_id":"by-card","cents":8000}}'),
	('\xd2f83f8c4361d7613c2785b4172d8557e2f4aada16825f0e11da0d7f358d0085', '\xcaef745123d7c92a3a77fd153926b865', '{"params":{"order_id":"by-card","cents":8000},"request":"Help me"}'),
	('\x273ff0e74578f61ac76988bffc9edf7c4e25f3685b5fc391cabb699b3a0be246', '\x2e20e04a94d16461c9f0cec3cb26f654', '{"params":{"order_id":"by-link","cents":8000}}'),
	('\xff541cbf55cf95fb4d0e179fa8a87e14c9ac2775ae1551750b63f712c1e5460c', '\x590673ceba5370c6b583fda53305d7ab', '{"params":{"order_id":"by-link","cents":8000},"request":"Help me"}'),
	('\x4869732639af6cca0ca8f74260b95920981dfc8f4135e766e0bf6ce3aa4b6626', '\xb1fd71aec5ae7d53f8b3d94b74442796', '{"params":{"order_id":"quorum","cents":200000}}'),
	('\xbddc9a5bb35c548ce9f72358582fb0f6d87133f1eed1bc28f6b6aa4d7e9bcde9', '\x8e64d87c6314c51ec708da284db3e9e9', '{"params":{"order_id":"quorum","cents":200000},"request":"Help me"}'),
	('\x26150fdf54587ebc06cc13ce4dae34893cd69caef51386fa5d0b9d898f0c0bea', '\x062ffa2213647012d25eb249c27df806', '{"params":{"order_id":"flaky","cents":100}}'),
	('\x8837da2beecda20844b06654bc5d27f1b037eff0788643115a5ed5f8e9909982', '\x63bca74e2d5be6e23d9048ddb35477fb', '{"error":"It raised ConnectionError: The bank hung up"}'),
	('\x796e15cf0cd58b497377219d4db8f9d0095c9c224f54ebd5d97028637f321cd8', '\xb2961d4f3ec990392fe2c0ae43f09d52', '{"params":{"vendor":"acme","cents":9000}}'),
	('\xea7ffc9a65e3bf446a792bd627e6aaa05f142db22c12bc3017ee752b54fc97dd', '\xfba1019e6278932a88b07be7c71ad21b', '{"result":"Paid"}'),
	('\x31e59b9d5c6cb48355053ae616a9f4626f8651faa874c867c3f37bfee9d47774', '\x9462c28021ce40756680f5d154b01683', '{"params":{"card":"\u2022\u2022\u2022\u2022\u2022\u2022","cents":900}}'),
	('\xbd403094105002e2a1d5819631ff6a7ae1f80770434e7efece322a0e2e911f48', '\x8acc606bea5818c12f23f443f8f60907', '{"params":{"card":"\u2022\u2022\u2022\u2022\u2022\u2022","cents":900},"request":"Charge \u2022\u2022\u2022\u2022\u2022\u2022"}'),
	('\x6210e0f9d2407c51c15e97612df649354d24d8389382aacdc8acbdbea932ccdb', '\x95416953326bd4b277c196762aed0679', '{"input":"The last one"}'),
	('\x0391bbf41761435f06ac131ef22c630045f0fea7217f6da4e0276e245a2b91d4', '\x18822da52d4b489d209a6992e54f36a0', '{"params":{"order_id":"fork","cents":100}}'),
	('\x0940277491cd30a66602f0617b3b33cb454a1003b63861afcabed9f09326b7da', '\x2ba5fdc26bb5321141d312282fc2cd2a', '{"latest_message":"The last one","params":{"order_id":"fork","cents":100},"request":"Help me"}'),
	('\x4c5452e140984d6beabc1a73e1d16783029eb44d43de6e0e5fb0480422e73b57', '\xac1333c259538a5f9156aea1221db992', '{"params":{"order_id":"held"}}'),
	('\x8f72a2b1ff87b3f8b721012ee41a93d26dae65ba8b50bbc71c1f26c45719d070', '\x9c4463f4f83dafeb108a9e99f540de0c', '{"params":{"order_id":"held"},"request":"Help me"}'),
	('\xe5df6e2951ee7e0d3ae32f47cec3b27fabe35a449bb16d31b8995888daee94eb', '\x63101c1b21a2329326bdbe2b4bcfdceb', '{"params":{"sql":"DROP TABLE drafts"}}'),
	('\x52805b90cda3f584fa0782fb00c6980c881eae03d03a38db1182080f27254b90', '\x2499dbc1903eb39e1553fc7eac52c9ee', '{"params":{"sql":"DROP TABLE drafts"}}');
INSERT INTO hitl.calls OVERRIDING SYSTEM VALUE VALUES
	('call_e89c563b87ab5b3947ea', 1, 1, 'default', 'by-card', 1, 0, 'toolu_85d826c8fea5f6acc68d', 'refund', '{"order_id":"by-card","cents":8000}', 0, 'MEDIUM', false, '26fbbad2-ac1c-4300-9e58-f3c0d2bc4370', '', NULL, '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', 'WAITING', 'apr_c77c5c93bf79a6128bef', NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '2026-03-02 09:00:00.220534+00', '{}', false, 0, NULL, NULL, NULL, 'ASK', '{large-refund}', '{}'),
	('call_8d2288791c1e5a8539a7', 2, 2, 'default', 'by-link', 1, 0, 'toolu_9145f4c53a89abc4e1fc', 'refund', '{"order_id":"by-link","cents":8000}', 0, 'MEDIUM', false, 'ba0bf148-0dc1-4a01-b760-5b7e81766ddf', '', NULL, '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', 'WAITING', 'apr_1f130daa5131766d7199', NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '2026-03-02 09:00:03.093191+00', '{}', false, 0, NULL, NULL, NULL, 'ASK', '{large-refund}', '{}'),
	('call_76bccbb3d61edf26072c', 3, 3, 'default', 'quorum', 1, 0, 'toolu_818de071dd617786a3c4', 'refund', '{"order_id":"quorum","cents":200000}', 0, 'MEDIUM', false, 'b03dc2a6-a195-42f7-911e-21017fb155f7', '', NULL, '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', 'WAITING', 'apr_d5feefb628ec1f4387d1', NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '2026-03-02 09:00:06.118116+00', '{}', false, 0, NULL, NULL, NULL, 'ASK', '{huge-refund}', '{}'),
	('call_afa55cdf90639ae11b3d', 4, 4, 'default', 'unknown', 1, 0, 'toolu_1aa48f5f8e599aab1d96', 'refund', '{"order_id":"flaky","cents":100}', 0, 'MEDIUM', false, '7bbb9e6d-55fc-45cc-8c31-348b0f88926d', '', NULL, '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', 'UNKNOWN', NULL, 'res_0383636a0a01015d859f', NULL, 1, 1, 0, '2026-03-02 09:00:37.175089+00', NULL, 'It raised ConnectionError: The bank hung up', NULL, 'Traceback (most recent call last):
  File "/tmp/tmpumb07_s4/tests/upgrade/shop.py", line 58, in refund
    raise ConnectionError("The bank hung up")
ConnectionError: The bank hung up
', '2026-03-02 09:00:12.154879+00', '{}', false, 0, NULL, NULL, NULL, 'ALLOW', '{}', '{}'),
	('call_55c560eab3201f28b536', 5, 5, 'default', 'total', 1, 0, 'toolu_c2602f5deca376904073', 'pay', '{"vendor":"acme","cents":9000}', 0, 'MEDIUM', false, 'e898237c-3344-43bc-839d-45e76697a2ea', '', NULL, '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', 'SUCCEEDED', NULL, NULL, NULL, 1, 1, 0, '2026-03-02 09:00:40.207169+00', '"Paid"', NULL, NULL, NULL, '2026-03-02 09:00:15.193145+00', '{}', false, 0, NULL, NULL, NULL, 'ALLOW', '{}', '{}'),
	('call_bed6628cc4b754d7cac7', 6, 6, 'default', 'sensitive', 1, 0, 'toolu_728e5421c21c6c8f0984', 'charge', '{"card":"4242424242424242","cents":900}', 0, 'HIGH', false, '42629d66-ab44-4b00-9f49-73de5973a58a', '', NULL, '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', 'WAITING', 'apr_c6e6ce4f1599fc4bc6e7', NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '2026-03-02 09:00:18.201317+00', '{card}', false, 0, NULL, NULL, NULL, 'ASK', '{high-risk}', '{}'),
	('call_f3186cc9b2dba89091f2', 7, 8, 'default', 'wf_091705ef4699126a6db1', 2, 0, 'toolu_2676c6410f3d228bbc2a', 'refund', '{"order_id":"fork","cents":100}', 0, 'MEDIUM', false, '196dda73-54ea-4915-a0b6-790b6ca2381f', '', 'The last one', '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', 'WAITING', 'apr_78a5037961fb18f7f25b', NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '2026-03-02 09:00:24.227673+00', '{}', false, 0, NULL, NULL, NULL, 'ASK', '{forked}', '{}'),
	('call_edd46d841e285ded3eaf', 8, 9, 'default', 'held', 1, 0, 'toolu_e48528dc2dac0aa0ecc2', 'ship', '{"order_id":"held"}', 0, 'HIGH', false, 'f5fcc546-1d2e-4807-81e2-56d0a4f17bd3', '', NULL, '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', 'READY', 'apr_d8d1fdc1a2415e7ac4ef', NULL, '2026-03-03 09:00:27.405695+00', 0, 0, 0, NULL, NULL, 'Held by operator: The depot is closed', NULL, NULL, '2026-03-02 09:00:24.407868+00', '{}', false, 0, NULL, NULL, NULL, 'ASK', '{high-risk}', '{}'),
	('call_2480373fa6b04a2f4b11', 9, 10, 'default', 'external', NULL, 0, 'step-7', 'migrate', '{"sql":"DROP TABLE drafts"}', 0, 'HIGH', false, 'fc6a4dd0-f1d3-4b2e-bfcb-7a2256765861', '', NULL, '3a1556ff56f1aa0853844734cb0dd4674e5432c1865cfad126fc121bc52d7641', 'READY', 'apr_955fa23c1778b7a939ca', NULL, '2026-03-03 09:00:33.44258+00', 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '2026-03-02 09:00:30.425515+00', '{}', false, 0, 'ff1b7992b3bfd0d5e08b9443c203863b3b24206a1c0c7c6481b8b93b4b7e5178', 'LOW', NULL, 'ASK', '{high-risk}', '{}');
INSERT INTO hitl.checkpoints VALUES
	(1, 1, 'PAUSED_FOR_APPROVAL', 2, 269, 29, '2026-03-02 09:00:00.247433+00', false),
	(2, 1, 'PAUSED_FOR_APPROVAL', 2, 269, 29, '2026-03-02 09:00:03.098528+00', false),
	(3, 1, 'PAUSED_FOR_APPROVAL', 2, 269, 30, '2026-03-02 09:00:06.125975+00', false),
	(4, 1, 'RUNNING', 2, 269, 29, '2026-03-02 09:00:12.16013+00', false),
	(5, 1, 'RUNNING', 2, 269, 27, '2026-03-02 09:00:15.201794+00', false),
	(5, 2, 'RUNNING', 3, 269, 27, '2026-03-02 09:00:15.222784+00', false),
	(5, 3, 'COMPLETED', 4, 601, 35, '2026-03-02 09:00:15.225768+00', false),
	(6, 1, 'PAUSED_FOR_APPROVAL', 2, 273, 30, '2026-03-02 09:00:18.209776+00', false),
	(7, 1, 'COMPLETED', 2, 269, 10, '2026-03-02 09:00:21.207572+00', false),
	(8, 1, 'COMPLETED', 2, 0, 0, '2026-03-02 09:00:21.207572+00', false),
	(8, 2, 'PAUSED_FOR_APPROVAL', 4, 304, 28, '2026-03-02 09:00:24.232336+00', false),
	(9, 1, 'PAUSED_FOR_APPROVAL', 2, 269, 25, '2026-03-02 09:00:24.412944+00', false);
INSERT INTO hitl.decisions VALUES
	('apr_d5feefb628ec1f4387d1', 'fay@example.com', 'APPROVED', 'API', 'Checked', false, '2026-03-02 09:00:09.119177+00'),
	('apr_d8d1fdc1a2415e7ac4ef', 'ana@example.com', 'APPROVED', 'API', 'Checked', false, '2026-03-02 09:00:27.405695+00'),
	('apr_955fa23c1778b7a939ca', 'ana@example.com', 'APPROVED', 'API', 'Checked', false, '2026-03-02 09:00:33.44258+00');
INSERT INTO hitl.holds OVERRIDING SYSTEM VALUE VALUES
	(1, NULL, 'ship', 'The depot is closed', 'operator', '2026-03-02 09:00:24.387355+00');
INSERT INTO hitl.jobs OVERRIDING SYSTEM VALUE VALUES
	(3, 'timer', 'apr_c77c5c93bf79a6128bef', 'default', '2026-03-02 09:15:00.090504+00', '2026-03-02 09:15:00.090504+00', 0, NULL, 0, false, 0, 0, NULL, NULL, '2026-03-02 09:00:00.241721+00'),
	(8, 'timer', 'apr_1f130daa5131766d7199', 'default', '2026-03-02 09:15:03.091279+00', '2026-03-02 09:15:03.091279+00', 0, NULL, 0, false, 0, 0, NULL, NULL, '2026-03-02 09:00:03.097624+00'),
	(13, 'timer', 'apr_d5feefb628ec1f4387d1', 'default', '2026-03-02 09:15:06.115666+00', '2026-03-02 09:15:06.115666+00', 0, NULL, 0, false, 0, 0, NULL, NULL, '2026-03-02 09:00:06.124733+00'),
	(18, 'timer', 'res_0383636a0a01015d859f', 'default', '2026-03-02 09:15:12.17837+00', '2026-03-02 09:15:12.17837+00', 0, NULL, 0, false, 0, 0, NULL, NULL, '2026-03-02 09:00:12.19985+00'),
	(26, 'timer', 'apr_c6e6ce4f1599fc4bc6e7', 'default', '2026-03-02 09:15:18.19454+00', '2026-03-02 09:15:18.19454+00', 0, NULL, 0, false, 0, 0, NULL, NULL, '2026-03-02 09:00:18.208722+00'),
	(32, 'timer', 'apr_78a5037961fb18f7f25b', 'default', '2026-03-02 09:15:24.226252+00', '2026-03-02 09:15:24.226252+00', 0, NULL, 0, false, 0, 0, NULL, NULL, '2026-03-02 09:00:24.231689+00'),
	(41, 'run_call', '9', 'default', '2026-03-02 10:00:27.435544+00', '2026-03-02 10:00:27.435544+00', 0, NULL, 1, false, 0, 0, NULL, NULL, '2026-03-02 09:00:27.414928+00');
INSERT INTO hitl.last_sweep VALUES
	('2026-12-30 02:16:20.763135+00');
INSERT INTO hitl.mails VALUES
	('4ccdeca6fe4bdfb4fcbb3201689e6024', 'request', 'ana@example.com', 'default', 'apr_c77c5c93bf79a6128bef', 'call_e89c563b87ab5b3947ea', 'o2IDYHaDrH3cNU69rqC1KQ', '{}', '2026-03-02 09:00:00.285586+00', '2026-03-02 09:00:00.417527+00', NULL),
	('997ab520bea617c60d3ba1dbb4fd2566', 'request', 'ben@example.com', 'default', 'apr_c77c5c93bf79a6128bef', 'call_e89c563b87ab5b3947ea', 'dT7yPVDqTJVXaHbOiCidag', '{}', '2026-03-02 09:00:00.285586+00', '2026-03-02 09:00:00.483146+00', NULL),
	('f227540800b40ef950586cc26041e946', 'request', 'ana@example.com', 'default', 'apr_1f130daa5131766d7199', 'call_8d2288791c1e5a8539a7', 'HzBGT7YyCNG9Q4vZ8Jy7GQ', '{}', '2026-03-02 09:00:03.107727+00', '2026-03-02 09:00:03.18718+00', NULL),
	('7485f15cc22ff4db0c78b7fa74f20f83', 'request', 'ben@example.com', 'default', 'apr_1f130daa5131766d7199', 'call_8d2288791c1e5a8539a7', 'JI27w2WR7M0xqiA4kf7YdQ', '{}', '2026-03-02 09:00:03.107727+00', '2026-03-02 09:00:03.258189+00', NULL),
	('cd0dcc8b297452a81b38beab575c5d16', 'request', 'ana@example.com', 'default', 'res_0383636a0a01015d859f', 'res_0383636a0a01015d859f', 'offfg1OEhTXeLTpezf5sCA', '{}', '2026-03-02 09:00:12.220557+00', '2026-03-02 09:00:12.307835+00', NULL),
	('4024f38251b5d12f7e1b7532c57b3d73', 'request', 'ben@example.com', 'default', 'res_0383636a0a01015d859f', 'res_0383636a0a01015d859f', 'jnqygW8myvRaCAes6-Tcvw', '{}', '2026-03-02 09:00:12.220557+00', '2026-03-02 09:00:12.379505+00', NULL),
	('0c4e6c0ea14763f9e2f14ec3239307b5', 'request', 'ana@example.com', 'default', 'apr_c6e6ce4f1599fc4bc6e7', 'call_bed6628cc4b754d7cac7', '8aHGmBPBaupsdbBOtQHMqA', '{}', '2026-03-02 09:00:18.22196+00', '2026-03-02 09:00:18.321386+00', NULL),
	('fa19110e1794a475934a8ca80957b89a', 'request', 'ben@example.com', 'default', 'apr_c6e6ce4f1599fc4bc6e7', 'call_bed6628cc4b754d7cac7', 'xDfnZhSLDQU6aJx7Im0w1A', '{}', '2026-03-02 09:00:18.22196+00', '2026-03-02 09:00:18.391527+00', NULL),
	('20852eb9e8d5b7d9f6f69971f9384c6d', 'request', 'ana@example.com', 'default', 'apr_78a5037961fb18f7f25b', 'call_f3186cc9b2dba89091f2', 'mwLOtcVQT7r-uJtH2bR_YA', '{}', '2026-03-02 09:00:24.23973+00', '2026-03-02 09:00:24.311405+00', NULL),
	('62ef3e054af4a37ad8c771867b5911a9', 'request', 'ben@example.com', 'default', 'apr_78a5037961fb18f7f25b', 'call_f3186cc9b2dba89091f2', 'ls3jurwHQAnDdPHb6YReNg', '{}', '2026-03-02 09:00:24.23973+00', '2026-03-02 09:00:24.377969+00', NULL),
	('b1a229443acee6e0e70d5bb1d9f245eb', 'request', 'ana@example.com', 'default', 'apr_d8d1fdc1a2415e7ac4ef', 'call_edd46d841e285ded3eaf', 'VqzPhbwgl-nbIZCiEoG51g', '{}', '2026-03-02 09:00:24.422404+00', '2026-03-02 09:00:24.500073+00', NULL),
	('0b29753c82212236af947d48e69023c3', 'request', 'ben@example.com', 'default', 'apr_d8d1fdc1a2415e7ac4ef', 'call_edd46d841e285ded3eaf', 'SAzrsRtvHrMt096EC5qG5w', '{}', '2026-03-02 09:00:24.422404+00', '2026-03-02 09:00:24.566845+00', NULL),
	('1e0a91624817b238275841d9ea806aee', 'request', 'ana@example.com', 'default', 'apr_955fa23c1778b7a939ca', 'call_2480373fa6b04a2f4b11', 'vELMrMad7lVUK-JadxOj-w', '{}', '2026-03-02 09:00:30.447244+00', '2026-03-02 09:00:30.534809+00', NULL),
	('df5270bd68b490aa8255e976402fcccf', 'request', 'ben@example.com', 'default', 'apr_955fa23c1778b7a939ca', 'call_2480373fa6b04a2f4b11', '7tqxLYT3SktdVt-sRUB5lg', '{}', '2026-03-02 09:00:30.447244+00', '2026-03-02 09:00:30.610011+00', NULL);
INSERT INTO hitl.messages VALUES
	(1, 0, '\x28b52ffd203ce101007b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274797065223a2274657874222c2274657874223a2248656c70206d65227d5d7d'),
	(1, 1, '\x28b52ffd20923d03001286141880276e1845234792e8b1ddbdc42426b3e104350b2ccc8c112ff0be5854b3a02219a116006e81c77d3c42089ab3d6ac2b9530086ebee92cdea57e306faed0e9e3db0ef122647f9c993b03a55a676389b10c06004f0800a8530bca9e1aeb13b8ded71410'),
	(2, 0, '\x28b52ffd203ce101007b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274797065223a2274657874222c2274657874223a2248656c70206d65227d5d7d'),
	(2, 1, '\x28b52ffd20924d030032c6151a80b73a18451609b5608405a509212413cf5ab3f1eb0e3446d8085110af18a1472179181928d461c5218e04d7be44638c81de8f75c09b000cc8d1d726a7cbb51fd01f2cf0be7c3164ea08c92fd7862969ed71bedeee0c050090954f30b2c6fa04aef7350504'),
	(3, 0, '\x28b52ffd203ce101007b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274797065223a2274657874222c2274657874223a2248656c70206d65227d5d7d'),
	(3, 1, '\x28b52ffd2093450300e245141980a96d9a0a2d31e42a9ed8281b8c14e8880df05b0f1cccca086dd02e2004ce38c61403b19822f19493faa4150074669a47af6dc4d151a595b8f60974d607552747ed42aee3f4e4c99d0cbb4c8fb162be0700500810d40ddcf89c604f8df5095cef6b0a08'),
	(4, 0, '\x28b52ffd203ce101007b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274797065223a2274657874222c2274657874223a2248656c70206d65227d5d7d'),
	(4, 1, '\x28b52ffd208f350300e245141890a73ab84a6af35b22bc591472e76e2731f8d930b3b12b4a31100d38ca08fe738a3456b10ce237099ac4520cf23e4dc3e0c732b262c9a572cd07e4070bca4cac14ae7484ab8973613a5a7bfab76cf70106004c08d073490db6a7c6fa04aef7350504'),
	(5, 0, '\x28b52ffd203ce101007b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274797065223a2274657874222c2274657874223a2248656c70206d65227d5d7d'),
	(5, 1, '\x28b52ffd208a1d03007285131980b76dd818bd429ed6f2c1ddfb6b82caacdee21bd140d1248c2dd08e8c23ee280c84a9092038579c4c585237edee0ee4dcaba92461a5d5c20fc89b2dab6e6ec045c1bdb9324b066bf562b362c606008e902ba9e14c30a6c6fa04aef7350504'),
	(5, 2, '\x28b52ffd206e15010078726573756c5f2250616964227d5d7d06004f1800063e8bb9003551840531491a20'),
	(5, 3, '\x28b52ffd203e8d000040446f6e65227d5d7d02003c7b803d6480'),
	(6, 0, '\x28b52ffd204c05020044037b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274797074657874222c3a22436861726765203432227d5d7d030039e955b0dcd67402'),
	(6, 1, '\x28b52ffd209605030052c512187049dcfe5b60e86f3e0589e55555556b0a4b063eabfe2f216ff06e0e1a84a3012545493100768a40b9d58e6f0c94cebd4c8f4f5f88d427d2db1db61daf86dce3193b55288ade6c6ecc190600a7c8563566c0820835c1a7b0dea36120'),
	(7, 0, '\x28b52ffd203ce101007b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274797065223a2274657874222c2274657874223a2248656c70206d65227d5d7d'),
	(7, 1, '\x28b52ffd2046150100c8617373697374616e745768696368206f726465723f227d5d7d02008940ee6b0a08'),
	(8, 0, '\x28b52ffd203ce101007b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274797065223a2274657874222c2274657874223a2248656c70206d65227d5d7d'),
	(8, 1, '\x28b52ffd2046150100c8617373697374616e745768696368206f726465723f227d5d7d02008940ee6b0a08'),
	(8, 2, '\x28b52ffd2041bd000080546865206c617374206f6e65227d5d7d010016220304'),
	(8, 3, '\x28b52ffd208eed0200f204121880b53a3ba95a2391f1fdb224c2903901f622882a58988123d5a857cbd62a769bf08a190e3bc4d9d427b514833e29bb43c677f406d307e8b4050c4fdeb89f9301c52777b31320c606004b08c07389414334afc39af529a01704'),
	(9, 0, '\x28b52ffd203ce101007b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274797065223a2274657874222c2274657874223a2248656c70206d65227d5d7d'),
	(9, 1, '\x28b52ffd2080c502003285111690256eabdd7cd8aad658ee26cd4cd9f927274feeb4042ff04e3277208e4425a985008ab0c75dbc6b5a7473e533ac0eeb03f3e698e28b33462d4075f16d77d25a4d616beec605005d0518cc7b6aac4fe07a5f5340');
INSERT INTO hitl.parcels VALUES
	('call_2480373fa6b04a2f4b11', '\x28b52ffd200a5100007b2273746570223a377d', NULL);
INSERT INTO hitl.pins VALUES
	('da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de', '{"name":"clerk","model":"claude-sonnet-5-6","system":"You work in a shop.","tools":[{"name":"refund","description":"Refund part of an order.","input_schema":{"additionalProperties":false,"properties":{"order_id":{"type":"string"},"cents":{"type":"integer"}},"required":["order_id","cents"],"type":"object"}},{"name":"pay","description":"Pay a vendor.","input_schema":{"additionalProperties":false,"properties":{"vendor":{"type":"string"},"cents":{"type":"integer"}},"required":["vendor","cents"],"type":"object"}},{"name":"charge","description":"Charge a card.","input_schema":{"additionalProperties":false,"properties":{"card":{"type":"string"},"cents":{"type":"integer"}},"required":["card","cents"],"type":"object"}},{"name":"ship","description":"Send a parcel.","input_schema":{"additionalProperties":false,"properties":{"order_id":{"type":"string"}},"required":["order_id"],"type":"object"}}],"max_turns":50,"max_tokens":16000,"token_budget":null,"batch":false}');
INSERT INTO hitl.resolutions VALUES
	('res_0383636a0a01015d859f', 1, 'It raised ConnectionError: The bank hung up', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 4, 'default', 'unknown', 'call_afa55cdf90639ae11b3d', '[{"group":"support","quorum":1,"require_reason":false,"sign_in_within":null,"require_mfa":false,"escalate_to":null,"escalation_decides":false}]', '2026-03-02 09:15:12.17837+00', NULL, false, NULL, '2026-03-02 09:00:12.17837+00', NULL, NULL);
INSERT INTO hitl.review_links VALUES
	('15da47079ae5b3d8019a27191226d5d106cb68f6f9cc1ec436c0cfb92fe39932', 'ana@example.com', 'default', 'apr_c77c5c93bf79a6128bef', '2026-03-02 10:00:00.334144+00', NULL),
	('41797922e8088475ab609d73a171c14a4d529f7812f8122fff74ce77c948ff3f', 'ben@example.com', 'default', 'apr_c77c5c93bf79a6128bef', '2026-03-02 10:00:00.429286+00', NULL),
	('1371fd0c220c2e89edd0e8ea82c4628f8a7459da1a44cc82659f708e81091bc2', 'ana@example.com', 'default', 'apr_1f130daa5131766d7199', '2026-03-02 10:00:03.128165+00', NULL),
	('2b53a8a459c739fedfde4c89467b71542a3317f96ab9ad92407c7e78245cda45', 'ben@example.com', 'default', 'apr_1f130daa5131766d7199', '2026-03-02 10:00:03.199242+00', NULL),
	('e4e0dd62388638282650a6ea4644132a234bcdac67f80da27c65f5e9f9c82095', 'ana@example.com', 'default', 'res_0383636a0a01015d859f', '2026-03-02 10:00:12.246178+00', NULL),
	('b1a4a497490012652e41e7a9b2fe1af3e5f37bc7465535994acb3a9aa2fd3572', 'ben@example.com', 'default', 'res_0383636a0a01015d859f', '2026-03-02 10:00:12.319221+00', NULL),
	('e663f1b5d05ff1be0addc88f5ce3e7fbeabe500050c05b952c94f6632122f6da', 'ana@example.com', 'default', 'apr_c6e6ce4f1599fc4bc6e7', '2026-03-02 10:00:18.26059+00', NULL),
	('9a6a11f22ca7efac78f5d795d44dca2378d0b55f3c7326d655b9f95d77a03112', 'ben@example.com', 'default', 'apr_c6e6ce4f1599fc4bc6e7', '2026-03-02 10:00:18.333707+00', NULL),
	('143ad4ebcdc524d6de2c3cdb49039efa57375b9e2664382a6252253b3e791611', 'ana@example.com', 'default', 'apr_78a5037961fb18f7f25b', '2026-03-02 10:00:24.258715+00', NULL),
	('aaefc4f4da6ce87dabf9f477074fdc70594b71ea53779e3bee09c7ce2e371f49', 'ben@example.com', 'default', 'apr_78a5037961fb18f7f25b', '2026-03-02 10:00:24.319663+00', NULL),
	('1107e5985f420625bae586c776e9cb64ab4f7b5d911dd7a296925aa7dff0f25d', 'ana@example.com', 'default', 'apr_d8d1fdc1a2415e7ac4ef', '2026-03-02 10:00:24.439956+00', NULL),
	('6894101c4f9bd2b31307b0b7703076865fe8cd9df04a80d7d49ac7a1428e108a', 'ben@example.com', 'default', 'apr_d8d1fdc1a2415e7ac4ef', '2026-03-02 10:00:24.508355+00', NULL),
	('c429e6138f8fadc6c4fdba94f54431a4f45fdb18f04dcc907e59aba2741da8da', 'ana@example.com', 'default', 'apr_955fa23c1778b7a939ca', '2026-03-02 10:00:30.465064+00', NULL),
	('b1655aa4c3bfd7aec767b52cc5d18e65e90d7f4f1c647aaaf780b281096e6de6', 'ben@example.com', 'default', 'apr_955fa23c1778b7a939ca', '2026-03-02 10:00:30.548303+00', NULL);
INSERT INTO hitl.slack_lanes VALUES
	('C0SUPPORT', '2026-03-02 09:00:31.500926+00'),
	('chat.update', '2026-03-02 09:00:33.459796+00');
INSERT INTO hitl.slack_posts OVERRIDING SYSTEM VALUE VALUES
	(2, 'apr_c77c5c93bf79a6128bef', 'C0SUPPORT', 'C0SUPPORT', '1798596981.000001', 'd9e4b4fa7e21f6612d2f2eefda029ce3714ba92779628ba86f4035ec6477a812', false, false),
	(4, 'apr_1f130daa5131766d7199', 'C0SUPPORT', 'C0SUPPORT', '1798596981.000002', '913f0ce6a792a9bab18870bbaf11a57692424fefe207565a1d18acb5f20366da', false, false),
	(6, 'res_0383636a0a01015d859f', 'C0SUPPORT', 'C0SUPPORT', '1798596981.000003', 'dfe480b2c6fd170d374a416af631d93be32e5e2a1c8d9f5536daa4bd538c40e9', false, false),
	(8, 'apr_c6e6ce4f1599fc4bc6e7', 'C0SUPPORT', 'C0SUPPORT', '1798596982.000004', 'faf985f330ffb1f02fb3eaeaa91ef4241ad83d05f56d98caff576c420916a377', false, false),
	(10, 'apr_78a5037961fb18f7f25b', 'C0SUPPORT', 'C0SUPPORT', '1798596982.000005', '5f3d3e1d22e8f983b9c1a4f40536903131141b61bf5cc5cc5d69700b57269683', false, false),
	(12, 'apr_d8d1fdc1a2415e7ac4ef', 'C0SUPPORT', 'C0SUPPORT', '1798596982.000006', 'dcaaa951f94967188d71748fa0a5de0c7c42bf99827b3db169c26c250e1cfcfd', false, false),
	(14, 'apr_955fa23c1778b7a939ca', 'C0SUPPORT', 'C0SUPPORT', '1798596982.000007', 'c102762802409b2c6a8329a98615bc62a099a2a7a94134139952e5e43a29af49', false, false);
INSERT INTO hitl.tokens VALUES
	('tok_608b07869c314d3b7d7e', '42b691be500a69632b22a6dc221cbefb35a0a8a5302bfc952ed8927d9316b553', 'default', 'AGENT', NULL, '2026-03-02 09:00:00.029308+00', NULL, NULL),
	('tok_45a3e7bc8892ea4aa729', 'd2207337940ad75cd62128d3655d44cef0634281f41c44ab7370be9bba44d676', 'default', 'ADMIN', NULL, '2026-03-02 09:00:00.030435+00', NULL, NULL),
	('tok_4073fdecaa31f84d3dc8', '50ff8b6edb4741ab6fe87613c88f05751b890e08d98426559fdb20538a268529', 'default', 'REVIEWER', 'ana@example.com', '2026-03-02 09:00:00.031095+00', NULL, NULL),
	('tok_c7bf2cf82a974e633786', '7ee3b9ce1dc761e7e7f74783c2046e2164c751f2bb57358713651ba120006a02', 'default', 'REVIEWER', 'fay@example.com', '2026-03-02 09:00:00.031631+00', NULL, NULL),
	('tok_4e0ce63918098c739963', '4afc2dec8a6687d145ca65d4d1164ec7c2479b176519d7bb6301b270d4c80e25', 'default', 'REVIEWER', 'gus@example.com', '2026-03-02 09:00:00.032094+00', NULL, NULL);
INSERT INTO hitl.uncounted VALUES
	(1, 9223372036854775807, '2026-12-30 02:16:20.761755+00');
INSERT INTO hitl.workflows OVERRIDING SYSTEM VALUE VALUES
	(9, 'default', 'held', 'RUNNING', 'RESULTS', 'clerk', 'claude-sonnet-5-6', 'da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de', 'b91e6a105712d36032bf8ee4bf867bbf8134f49ed2ca2e6b31f6588835be7946', NULL, '{}', '94e24aab088c7c840309d5e21fe79e3b', 'Help me', NULL, NULL, NULL, NULL, 1, 0, 0, 1, 0, 269, 25, 0, '2026-03-02 09:00:24.391929+00', '[]', false, NULL, false, NULL, false, NULL, NULL, '{}', '{}', NULL, NULL),
	(7, 'default', 'parent', 'COMPLETED', 'INPUT', 'clerk', 'claude-sonnet-5-6', 'da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de', 'b91e6a105712d36032bf8ee4bf867bbf8134f49ed2ca2e6b31f6588835be7946', NULL, '{}', '5f8cff196b0d6708c5d460d63979c314', 'Help me', NULL, '"Which order?"', NULL, NULL, 1, 0, 0, 1, 0, 269, 10, 0, '2026-03-02 09:00:21.193845+00', '[]', false, NULL, false, NULL, false, NULL, NULL, '{}', '{}', NULL, NULL),
	(1, 'default', 'by-card', 'PAUSED_FOR_APPROVAL', 'RESULTS', 'clerk', 'claude-sonnet-5-6', 'da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de', 'b91e6a105712d36032bf8ee4bf867bbf8134f49ed2ca2e6b31f6588835be7946', NULL, '{}', '19f522ad2870f509c76170c5ecd1cbc1', 'Help me', NULL, NULL, NULL, NULL, 1, 0, 0, 1, 0, 269, 29, 0, '2026-03-02 09:00:00.050775+00', '[]', false, NULL, false, NULL, false, NULL, NULL, '{}', '{}', NULL, NULL),
	(5, 'default', 'total', 'COMPLETED', 'INPUT', 'clerk', 'claude-sonnet-5-6', 'da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de', 'b91e6a105712d36032bf8ee4bf867bbf8134f49ed2ca2e6b31f6588835be7946', NULL, '{}', '23ff33eb65416e784a32a9ccb4f89f87', 'Help me', NULL, '"Done"', NULL, NULL, 3, 0, 0, 2, 0, 601, 35, 0, '2026-03-02 09:00:15.158786+00', '[]', false, NULL, false, NULL, false, NULL, NULL, '{}', '{}', NULL, NULL),
	(2, 'default', 'by-link', 'PAUSED_FOR_APPROVAL', 'RESULTS', 'clerk', 'claude-sonnet-5-6', 'da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de', 'b91e6a105712d36032bf8ee4bf867bbf8134f49ed2ca2e6b31f6588835be7946', NULL, '{}', '4c12d5d74c40fa06c9ff9552f85176ae', 'Help me', NULL, NULL, NULL, NULL, 1, 0, 0, 1, 0, 269, 29, 0, '2026-03-02 09:00:03.078921+00', '[]', false, NULL, false, NULL, false, NULL, NULL, '{}', '{}', NULL, NULL),
	(10, 'default', 'external', 'RUNNING', 'INPUT', NULL, NULL, NULL, '', NULL, '{}', 'f31bdf1d037699f4919ba0c432e2fedb', '', NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0, '2026-03-02 09:00:30.422393+00', '[]', true, NULL, false, NULL, false, NULL, NULL, '{}', '{}', NULL, NULL),
	(3, 'default', 'quorum', 'PAUSED_FOR_APPROVAL', 'RESULTS', 'clerk', 'claude-sonnet-5-6', 'da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de', 'b91e6a105712d36032bf8ee4bf867bbf8134f49ed2ca2e6b31f6588835be7946', NULL, '{}', '4d838490aa7231d6712513074c09d3f6', 'Help me', NULL, NULL, NULL, NULL, 1, 0, 0, 1, 0, 269, 30, 0, '2026-03-02 09:00:06.097486+00', '[]', false, NULL, false, NULL, false, NULL, NULL, '{}', '{}', NULL, NULL),
	(8, 'default', 'wf_091705ef4699126a6db1', 'PAUSED_FOR_APPROVAL', 'RESULTS', 'clerk', 'claude-sonnet-5-6', 'da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de', '', NULL, '{}', '29879626660248063adf306a3ca24520', 'Help me', 'The last one', NULL, NULL, NULL, 2, 1, 0, 1, 0, 304, 28, 0, '2026-03-02 09:00:24.213745+00', '[]', false, NULL, false, NULL, false, 'parent', 1, '{input}', '{}', '{}', NULL),
	(6, 'default', 'sensitive', 'PAUSED_FOR_APPROVAL', 'RESULTS', 'clerk', 'claude-sonnet-5-6', 'da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de', '700c2b20a51dcbfd3467a8e67fa24c9ce8bac2f53251362deb2c22b759b64e36', NULL, '{}', '5269e17ff3278a65f5de3b555b9973d1', 'Charge 4242424242424242', NULL, NULL, NULL, NULL, 1, 0, 0, 1, 0, 273, 30, 0, '2026-03-02 09:00:18.177689+00', '["4242424242424242"]', false, NULL, false, NULL, false, NULL, NULL, '{}', '{}', NULL, NULL),
	(4, 'default', 'unknown', 'PAUSED_FOR_RESOLUTION', 'RESULTS', 'clerk', 'claude-sonnet-5-6', 'da75ff98f22524a3f06eed13317053ae0b7563bd04fe7a68c87f1906395084de', 'b91e6a105712d36032bf8ee4bf867bbf8134f49ed2ca2e6b31f6588835be7946', NULL, '{}', '2ef1e7eefd0a9257084fef8172f64b96', 'Help me', NULL, NULL, NULL, NULL, 1, 0, 0, 1, 0, 269, 29, 0, '2026-03-02 09:00:12.135922+00', '[]', false, NULL, false, NULL, false, NULL, NULL, '{}', '{}', NULL, NULL);
SELECT pg_catalog.setval('hitl.approvals_seq_seq', 7, true);
SELECT pg_catalog.setval('hitl.audit_events_seq_seq', 68, true);
SELECT pg_catalog.setval('hitl.calls_seq_seq', 9, true);
SELECT pg_catalog.setval('hitl.holds_seq_seq', 1, true);
SELECT pg_catalog.setval('hitl.inputs_seq_seq', 9, true);
SELECT pg_catalog.setval('hitl.jobs_job_id_seq', 47, true);
SELECT pg_catalog.setval('hitl.slack_posts_seq_seq', 14, true);
SELECT pg_catalog.setval('hitl.workflows_key_seq', 10, true);
ALTER TABLE ONLY hitl.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY hitl.alerts
    ADD CONSTRAINT alerts_pkey PRIMARY KEY (alert_id);
ALTER TABLE ONLY hitl.allowances
    ADD CONSTRAINT allowances_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY hitl.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (review_id);
ALTER TABLE ONLY hitl.audit_copies
    ADD CONSTRAINT audit_copies_pkey PRIMARY KEY (place);
ALTER TABLE ONLY hitl.audit_events
    ADD CONSTRAINT audit_events_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY hitl.audit_seals
    ADD CONSTRAINT audit_seals_last_seq_key UNIQUE (last_seq);
ALTER TABLE ONLY hitl.audit_seals
    ADD CONSTRAINT audit_seals_pkey PRIMARY KEY (number);
ALTER TABLE ONLY hitl.audit_values
    ADD CONSTRAINT audit_values_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY hitl.batched_turns
    ADD CONSTRAINT batched_turns_custom_id_key UNIQUE (custom_id);
ALTER TABLE ONLY hitl.batched_turns
    ADD CONSTRAINT batched_turns_pkey PRIMARY KEY (workflow_key);
ALTER TABLE ONLY hitl.calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (call_id);
ALTER TABLE ONLY hitl.calls
    ADD CONSTRAINT calls_workflow_key_checkpoint_id_position_key UNIQUE (workflow_key, checkpoint_id, "position");
ALTER TABLE ONLY hitl.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (workflow_key, checkpoint_id);
ALTER TABLE ONLY hitl.clicks
    ADD CONSTRAINT clicks_pkey PRIMARY KEY (click_id);
ALTER TABLE ONLY hitl.decisions
    ADD CONSTRAINT decisions_pkey PRIMARY KEY (approval_id, approver);
ALTER TABLE ONLY hitl.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (delivery_id);
ALTER TABLE ONLY hitl.episodes
    ADD CONSTRAINT episodes_pkey PRIMARY KEY (tenant, tool, shift, began_at);
ALTER TABLE ONLY hitl.heartbeats
    ADD CONSTRAINT heartbeats_pkey PRIMARY KEY (process, duty);
ALTER TABLE ONLY hitl.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY hitl.holds
    ADD CONSTRAINT holds_tenant_tool_key UNIQUE NULLS NOT DISTINCT (tenant, tool);
ALTER TABLE ONLY hitl.inputs
    ADD CONSTRAINT inputs_pkey PRIMARY KEY (workflow_key, seq);
ALTER TABLE ONLY hitl.jobs
    ADD CONSTRAINT jobs_kind_key_key UNIQUE (kind, key);
ALTER TABLE ONLY hitl.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (job_id);
ALTER TABLE ONLY hitl.last_sweep
    ADD CONSTRAINT last_sweep_pkey PRIMARY KEY (swept_at);
ALTER TABLE ONLY hitl.mails
    ADD CONSTRAINT mails_pkey PRIMARY KEY (mail_id);
ALTER TABLE ONLY hitl.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (workflow_key, "position");
ALTER TABLE ONLY hitl.parcels
    ADD CONSTRAINT parcels_pkey PRIMARY KEY (call_id);
ALTER TABLE ONLY hitl.pins
    ADD CONSTRAINT pins_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY hitl.resolutions
    ADD CONSTRAINT resolutions_pkey PRIMARY KEY (review_id);
ALTER TABLE ONLY hitl.review_links
    ADD CONSTRAINT review_links_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY hitl.rotations
    ADD CONSTRAINT rotations_pkey PRIMARY KEY (source_digest);
ALTER TABLE ONLY hitl.rounds
    ADD CONSTRAINT rounds_pkey PRIMARY KEY (name);
ALTER TABLE ONLY hitl.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY hitl.shares
    ADD CONSTRAINT shares_pkey PRIMARY KEY (call_id, edits, fingerprint);
ALTER TABLE ONLY hitl.sign_in_links
    ADD CONSTRAINT sign_in_links_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY hitl.slack_lanes
    ADD CONSTRAINT slack_lanes_pkey PRIMARY KEY (lane);
ALTER TABLE ONLY hitl.slack_posts
    ADD CONSTRAINT slack_posts_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY hitl.slack_posts
    ADD CONSTRAINT slack_posts_review_id_channel_ts_key UNIQUE NULLS NOT DISTINCT (review_id, channel, ts);
ALTER TABLE ONLY hitl.summaries
    ADD CONSTRAINT summaries_pkey PRIMARY KEY (summary_id);
ALTER TABLE ONLY hitl.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (name, labels);
ALTER TABLE ONLY hitl.tokens
    ADD CONSTRAINT tokens_digest_key UNIQUE (digest);
ALTER TABLE ONLY hitl.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (token_id);
ALTER TABLE ONLY hitl.uncounted
    ADD CONSTRAINT uncounted_pkey PRIMARY KEY (first);
ALTER TABLE ONLY hitl.workflows
    ADD CONSTRAINT workflows_pkey PRIMARY KEY (key);
ALTER TABLE ONLY hitl.workflows
    ADD CONSTRAINT workflows_tenant_workflow_id_key UNIQUE (tenant, workflow_id);
CREATE INDEX allowances_renews_at_idx ON hitl.allowances USING btree (renews_at);
CREATE INDEX approvals_call_id_idx ON hitl.approvals USING btree (call_id);
CREATE INDEX approvals_closed_at_idx ON hitl.approvals USING btree (closed_at);
CREATE INDEX approvals_deciders ON hitl.approvals USING gin (deciders) WITH (fastupdate=off) WHERE (closed_at IS NULL);
CREATE UNIQUE INDEX approvals_one_pending ON hitl.approvals USING btree (call_id) WHERE ((status)::text = 'PENDING'::text);
CREATE INDEX approvals_soonest ON hitl.approvals USING btree (expires_at, review_id) WHERE (closed_at IS NULL);
CREATE INDEX approvals_tenant_seq_idx ON hitl.approvals USING btree (tenant, seq);
CREATE INDEX approvals_tenant_status_seq_idx ON hitl.approvals USING btree (tenant, status, seq);
CREATE INDEX approvals_workflow_key_idx ON hitl.approvals USING btree (workflow_key);
CREATE INDEX audit_events_approval_id_idx ON hitl.audit_events USING btree (approval_id) WHERE (approval_id IS NOT NULL);
CREATE INDEX audit_events_call_id_idx ON hitl.audit_events USING btree (call_id) WHERE (call_id IS NOT NULL);
CREATE INDEX audit_events_tenant_workflow_id_seq_idx ON hitl.audit_events USING btree (tenant, workflow_id, seq);
CREATE INDEX batched_turns_batch_id_idx ON hitl.batched_turns USING btree (batch_id);
CREATE INDEX batched_turns_queued_at_idx ON hitl.batched_turns USING btree (queued_at) WHERE ((batch_id IS NULL) AND (packed_outcome IS NULL));
CREATE INDEX calls_external_open ON hitl.calls USING btree (workflow_key, status, request_digest) WHERE ((checkpoint_id IS NULL) AND ((status)::text = ANY ((ARRAY['WAITING'::character varying, 'READY'::character varying, 'STARTED'::character varying, 'UNKNOWN'::character varying])::text[])));
CREATE UNIQUE INDEX calls_external_use ON hitl.calls USING btree (workflow_key, tool_use_id) WHERE ((checkpoint_id IS NULL) AND (tool_use_id IS NOT NULL));
CREATE UNIQUE INDEX calls_one_started ON hitl.calls USING btree (workflow_key) WHERE (((status)::text = 'STARTED'::text) AND (checkpoint_id IS NOT NULL));
CREATE INDEX calls_started ON hitl.calls USING btree (deadline) WHERE ((status)::text = 'STARTED'::text);
CREATE INDEX calls_tenant_created_at_idx ON hitl.calls USING btree (tenant, created_at);
CREATE INDEX calls_tenant_deadline_idx ON hitl.calls USING btree (tenant, deadline);
CREATE INDEX calls_tenant_seq_idx ON hitl.calls USING btree (tenant, seq);
CREATE INDEX calls_tenant_status_seq_idx ON hitl.calls USING btree (tenant, status, seq);
CREATE INDEX calls_unclaimed ON hitl.calls USING btree (start_by) WHERE ((checkpoint_id IS NULL) AND ((status)::text = 'READY'::text));
CREATE INDEX calls_unknown ON hitl.calls USING btree (seq) WHERE ((status)::text = 'UNKNOWN'::text);
CREATE INDEX clicks_handled_at_idx ON hitl.clicks USING btree (handled_at);
CREATE INDEX clicks_review_id_idx ON hitl.clicks USING btree (review_id) WHERE (handled_at IS NULL);
CREATE INDEX decisions_approver_idx ON hitl.decisions USING btree (approver);
CREATE INDEX jobs_due ON hitl.jobs USING btree (due_at) WHERE (failed_at IS NULL);
CREATE INDEX jobs_failed ON hitl.jobs USING btree (failed_at) WHERE (failed_at IS NOT NULL);
CREATE INDEX jobs_kind_ring_at_idx ON hitl.jobs USING btree (kind, ring_at) WHERE (failed_at IS NULL);
CREATE UNIQUE INDEX jobs_one_advancing ON hitl.jobs USING btree (key) WHERE (kind = ANY (ARRAY['ask_model'::text, 'run_call'::text]));
CREATE INDEX jobs_waiting ON hitl.jobs USING btree (tenant, kind, due_at) WHERE ((failed_at IS NULL) AND (leased_until IS NULL));
CREATE INDEX mails_created_at_idx ON hitl.mails USING btree (created_at);
CREATE INDEX mails_review_id_idx ON hitl.mails USING btree (review_id);
CREATE INDEX mails_thread_recipient_idx ON hitl.mails USING btree (thread, recipient);
CREATE INDEX mails_undelivered ON hitl.mails USING btree (created_at) WHERE (error IS NOT NULL);
CREATE INDEX resolutions_call_id_idx ON hitl.resolutions USING btree (call_id);
CREATE UNIQUE INDEX resolutions_one_open ON hitl.resolutions USING btree (call_id) WHERE (closed_at IS NULL);
CREATE INDEX review_links_expires_at_idx ON hitl.review_links USING btree (expires_at);
CREATE INDEX sessions_expires_at_idx ON hitl.sessions USING btree (expires_at);
CREATE INDEX sign_in_links_expires_at_idx ON hitl.sign_in_links USING btree (expires_at);
CREATE INDEX workflows_forks ON hitl.workflows USING btree (tenant, parent_id, key) WHERE (parent_id IS NOT NULL);
CREATE INDEX workflows_purgeable ON hitl.workflows USING btree (key) WHERE (((status)::text = ANY ((ARRAY['COMPLETED'::character varying, 'FAILED'::character varying, 'CANCELLED'::character varying])::text[])) AND ((purged_at IS NULL) OR erasing));
CREATE INDEX workflows_status_key_idx ON hitl.workflows USING btree (status, key);
CREATE INDEX workflows_tenant_key_idx ON hitl.workflows USING btree (tenant, key);
CREATE INDEX workflows_tenant_status_key_idx ON hitl.workflows USING btree (tenant, status, key);
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON hitl.audit_events FOR EACH STATEMENT EXECUTE FUNCTION hitl.refuse_change();
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON hitl.audit_seals FOR EACH STATEMENT EXECUTE FUNCTION hitl.refuse_change();
ALTER TABLE ONLY hitl.approvals
    ADD CONSTRAINT approvals_call_id_fkey FOREIGN KEY (call_id) REFERENCES hitl.calls(call_id);
ALTER TABLE ONLY hitl.approvals
    ADD CONSTRAINT approvals_workflow_key_fkey FOREIGN KEY (workflow_key) REFERENCES hitl.workflows(key);
ALTER TABLE ONLY hitl.batched_turns
    ADD CONSTRAINT batched_turns_workflow_key_fkey FOREIGN KEY (workflow_key) REFERENCES hitl.workflows(key);
ALTER TABLE ONLY hitl.calls
    ADD CONSTRAINT calls_workflow_key_fkey FOREIGN KEY (workflow_key) REFERENCES hitl.workflows(key);
ALTER TABLE ONLY hitl.checkpoints
    ADD CONSTRAINT checkpoints_workflow_key_fkey FOREIGN KEY (workflow_key) REFERENCES hitl.workflows(key);
ALTER TABLE ONLY hitl.decisions
    ADD CONSTRAINT decisions_approval_id_fkey FOREIGN KEY (approval_id) REFERENCES hitl.approvals(review_id);
ALTER TABLE ONLY hitl.inputs
    ADD CONSTRAINT inputs_workflow_key_fkey FOREIGN KEY (workflow_key) REFERENCES hitl.workflows(key);
ALTER TABLE ONLY hitl.messages
    ADD CONSTRAINT messages_workflow_key_fkey FOREIGN KEY (workflow_key) REFERENCES hitl.workflows(key);
ALTER TABLE ONLY hitl.parcels
    ADD CONSTRAINT parcels_call_id_fkey FOREIGN KEY (call_id) REFERENCES hitl.calls(call_id);
ALTER TABLE ONLY hitl.resolutions
    ADD CONSTRAINT resolutions_call_id_fkey FOREIGN KEY (call_id) REFERENCES hitl.calls(call_id);
ALTER TABLE ONLY hitl.resolutions
    ADD CONSTRAINT resolutions_workflow_key_fkey FOREIGN KEY (workflow_key) REFERENCES hitl.workflows(key);
ALTER TABLE ONLY hitl.shares
    ADD CONSTRAINT shares_call_id_fkey FOREIGN KEY (call_id) REFERENCES hitl.calls(call_id);
ALTER TABLE ONLY hitl.workflows
    ADD CONSTRAINT workflows_pin_digest_fkey FOREIGN KEY (pin_digest) REFERENCES hitl.pins(digest);
