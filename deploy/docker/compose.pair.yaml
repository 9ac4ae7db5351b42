# Two daemons and their PostgreSQL, with every port on this machine's loopback. It is used alone, and not
# beside compose.yaml. See docs/deployment.md.
name: somstream-pair

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-daemon: &daemon
  <<: *confined
  image: somstream
  # A daemon exits if the database cannot be used at its start.
  depends_on:
    postgres: {condition: service_healthy}
  command:
    - serve
    - --bind=tcp://0.0.0.0:7766
    - --http=0.0.0.0:9766
    - --state=postgresql://somstream@postgres/somstream
    - --keys=/etc/somstream/keys
    # A browser on the host comes in through Docker's bridge, which is not loopback. Remove this
    # line if you publish port 9766 to other machines.
    - --page-host=localhost
  environment:
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose a password for the database}
  # Each daemon keeps within this limit, or else within the machine's memory. Set it on a shared machine.
  # mem_limit: 4g
  read_only: true
  # Exports, imports and backups pass through it. For large ones, make it a volume.
  tmpfs: [/tmp]
  stop_grace_period: 2m

services:
  somstream-0:
    <<: *daemon
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    ports: ["127.0.0.1:7766:7766", "127.0.0.1:9766:9766"]
    volumes: ["cache-0:/var/lib/somstream", "keys:/etc/somstream/keys"]

  somstream-1:
    <<: *daemon
    pull_policy: never
    ports: ["127.0.0.1:7776:7766", "127.0.0.1:9776:9766"]
    volumes: ["cache-1:/var/lib/somstream", "keys:/etc/somstream/keys"]

  postgres:
    <<: *confined
    image: postgres:17
    # As root, it would need capabilities to become this user.
    user: postgres
    environment:
      POSTGRES_USER: somstream
      POSTGRES_DB: somstream
      POSTGRES_PASSWORD: *password
    healthcheck:
      # Over TCP, since the server that sets a new database up listens only on a socket, and then stops.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=somstream]
      interval: 5s
      start_period: 5m
    volumes: ["database:/var/lib/postgresql/data"]
    stop_grace_period: 2m

volumes:
  cache-0:
  cache-1:
  keys:
  database:
