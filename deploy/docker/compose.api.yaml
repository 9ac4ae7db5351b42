# Adds the HTTP API to compose.yaml, over TLS. See docs/deployment.md.
services:
  somstream:
    environment:
      SOMSTREAM_API: 0.0.0.0:8766
      SOMSTREAM_API_TLS_CERT: /etc/somstream/tls/api.crt
      SOMSTREAM_API_TLS_KEY: /etc/somstream/tls/api.key
    ports: ["127.0.0.1:8766:8766"]
    volumes: ["${API_TLS:?name a folder with api.crt and api.key}:/etc/somstream/tls:ro"]
