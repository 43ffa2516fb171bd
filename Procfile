release: hitl migrate
web: hitl web --host 0.0.0.0
worker: hitl worker
beat: hitl beat
