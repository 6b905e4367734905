spec_version: 1
name: review
description: Grade AI responses for correctness, tone, empathy and safety.
port: 8000
validation:
  reward:
    # From a hard problem missed to one solved on a streak.
    range: [-0.3, 5.5]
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
    tags: [grading]
