spec_version: 1
name: interview
description: Answer a judge's questions in a conversation, scored by a deterministic rubric.
port: 8000
validation:
  reward:
    # Steps pay 0.01 to 0.99; with `reward_mode: final`, 0 and then the final score.
    range: [0.0, 1.0]
    floor_margin: 0.1
  resources:
    cpu: 1
    memory_mb: 1024
    disk_mb: 1024
    episode_timeout_s: 3600
  capabilities:
    verifier:
      kind: reward_channel
  types:
    tags: [dialogue]
