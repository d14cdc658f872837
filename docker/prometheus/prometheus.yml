global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alert AllocdDown expects this job name.
  - job_name: allocd
    static_configs:
      - targets: ["node1:7420", "node2:7420"]

  - job_name: tasks
    static_configs:
      - targets: ["task1:7430", "task2:7430"]
