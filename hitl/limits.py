"""The size, count and time limits on what hitl accepts. Each is well above normal use."""

REQUEST_BYTES = 1024 * 1024
PARAMS_BYTES = 256 * 1024
METADATA_BYTES = 16 * 1024
SCHEMA_BYTES = 64 * 1024
JSON_DEPTH = 32
CALLS_PER_TURN = 64
# The Messages API takes 32 MB a request.
TRANSCRIPT_BYTES = 16 * 1024 * 1024
QUEUED_MESSAGES = 20
ID_CHARS = 128
TARGET_CHARS = 300
REASON_CHARS = 3000
RESULT_CHARS = 100_000
TOOL_SECONDS = 24 * 3600
PREVIEW_SECONDS = 10
LATEST_EXTERNAL_CALLS = 20
# These two limit the sensitive values that one workflow can mask.
SECRETS = 5000
SECRET_CHARS = 2_000_000
SANDBOX_FILES = 200
SANDBOX_STREAM_BYTES = 1024 * 1024
PAGE_ITEMS = 200
WAIT_SECONDS = 25  # A long-polling request waits at most this long.
