services:
  cutaway:
    build:
      context: .
      args:
        TORCH: ${TORCH:-cpu}
    command: ["--demo"]
    ports:
      - ${LISTEN:-127.0.0.1}:8501:8501
    volumes:
      - data:/data
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    # With a CUDA build, also:
    # gpus: all

volumes:
  data:
