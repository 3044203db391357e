# serve deploy examples/ray_serve.yaml
# For KubeRay, this is a RayService's serveConfigV2. Set ANTIPHON_API_KEY on every node before Ray starts.
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 8000
controller_options:
  runtime_env:
    env_vars:
      # Without it, Ray carries each frame at ten times the cost, and a dead replica's callers get no error event.
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: antiphon.cluster.middlewares
      RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S: "30"  # or a proxy that starts slowly is killed
applications:
  - name: antiphon
    route_prefix: /
    import_path: antiphon.cluster:app
    args:  # the flags of `antiphon serve`, with underscores
      asr: whisper-base
      llm: smollm2
      tts: piper
      device: cpu  # with cuda, each replica takes a GPU
      threads: 2
      replicas: 2
      max_replicas: 8
