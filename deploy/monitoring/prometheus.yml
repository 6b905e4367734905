global:
  scrape_interval: 10s

# By DNS, so that every replica of a service is found.
scrape_configs:
  - job_name: episode
    dns_sd_configs: [{ names: [episode, episode-2], type: A, port: 9090 }]
  - job_name: scorer
    dns_sd_configs: [{ names: [scorer], type: A, port: 9090 }]
  - job_name: judge
    dns_sd_configs: [{ names: [judge], type: A, port: 9090 }]
