# skillpen with PostgreSQL and an S3 store. Its sandboxes are containers of the same engine.
# docs/deploying.md has the steps, and the variables for packaging/.env.
name: skillpen

services:
  skillpen:
    build:
      context: ..
      dockerfile: packaging/server/Dockerfile
    restart: unless-stopped
    # So that runs can finish.
    stop_grace_period: 60s
    ports:
      - 127.0.0.1:7575:7575
      - 127.0.0.1:7576:7576
    environment:
      SKILLPEN_DATABASE_URL: postgres://skillpen:${POSTGRES_PASSWORD:?}@postgres/skillpen
      SKILLPEN_BLOB_URL: s3://skillpen/blobs
      SKILLPEN_KEY: ${SKILLPEN_KEY:?}
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_ALLOW_HTTP: "true"
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: skillpen
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?}
    configs:
      - source: settings
        target: /data/config.toml
    volumes:
      - cache:/data
      # Whoever has this socket is as good as root on the host. No sandbox gets it.
      - /var/run/docker.sock:/var/run/docker.sock
    group_add:
      - ${DOCKER_GID:?}
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    depends_on:
      postgres: { condition: service_healthy }
      s3: { condition: service_healthy }

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: skillpen
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # By TCP, which the image opens only once it has made the database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, skillpen]
      interval: 2s
      retries: 60

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Its other services ask for no key, so they stay on loopback. The first write makes the bucket.
    command: server -s3 -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0 -volume.max=0 -master.volumeSizeLimitMB=1024
    environment:
      AWS_ACCESS_KEY_ID: skillpen
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?}
    volumes:
      - blobs:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 60

configs:
  settings:
    content: |
      [sandbox]
      driver = "docker"

volumes:
  cache:
  database:
  blobs:
