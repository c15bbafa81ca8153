scrape_configs:
  - job_name: warden
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:8421"] # each gateway's `admin_listen`
