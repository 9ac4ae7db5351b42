# The MQTT bridge, beside the services of compose.yaml. See docs/guides/mqtt.md.
services:
  mqtt:
    image: somstream
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on: [somstream]
    command:
      - mqtt
      - --connect=tcp://somstream:7766
      - --keys=/etc/somstream/bridge
      - --state=/var/lib/somstream/mqtt
      - --http=0.0.0.0:9767
    # Any other flag can be set here as SOMSTREAM_MQTT_FLAG.
    environment:
      SOMSTREAM_MQTT_BROKER: ${MQTT_BROKER:?give the broker, such as mqtts://HOST}
      SOMSTREAM_MQTT_TOPIC: ${MQTT_TOPIC:?give the topic that names each model}
      SOMSTREAM_MQTT_USERNAME: ${MQTT_USERNAME:-}
      SOMSTREAM_MQTT_PASSWORD: ${MQTT_PASSWORD:-}
    ports: ["127.0.0.1:9767:9767"]
    volumes:
      - mqtt:/var/lib/somstream
      # Its own key alone, and not the daemon's.
      - {type: volume, source: keys, target: /etc/somstream/bridge, read_only: true, volume: {subpath: bridge}}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          from urllib.request import urlopen;
          assert b'somstream_mqtt_broker_connected 1.0' in urlopen('http://127.0.0.1:9767/metrics', timeout=5).read()
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 30s

volumes:
  mqtt:
