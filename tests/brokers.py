"""A real Mosquitto on a free loopback port, its clients, and bridges to it as child processes."""

import getpass
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path

from paho.mqtt import client as paho

from tests.daemon.monitoring.scraping import Scrape, eventually
from tests.daemons import PATIENCE

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


class Logged:
    """A child process whose output goes to a file."""

    process = None

    def _launch(self, command, log, **environment):
        self._log = log
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SOMSTREAM_")}
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, env=inherited | environment
            )

    @property
    def log(self):
        return self._log.read_text()

    def logged(self, pattern):
        """The match, once the log has one, or None if the process ends first."""
        eventually(lambda: self.process.poll() is not None or re.search(pattern, self.log), PATIENCE)
        return re.search(pattern, self.log)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)


class Mosquitto(Logged):
    """`settings` are lines of its configuration. It starts again on the port of its last run."""

    def __init__(self, folder, *settings):
        self.folder, self.settings, self.port = Path(folder), settings, None
        self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def url(self):
        return f"mqtt://127.0.0.1:{self.port}"

    def start(self):
        is_first = self.port is None
        for _ in range(20):  # Another process may take the port in between.
            if is_first:
                with socket.create_server(("127.0.0.1", 0)) as probe:
                    self.port = probe.getsockname()[1]
            lines = [f"listener {self.port} 127.0.0.1", f"user {getpass.getuser()}", "allow_anonymous true"]
            lines += ["persistence true", f"persistence_location {self.folder}/", *self.settings]
            (file := self.folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
            self._launch([MOSQUITTO, "-c", file], self.folder / "log")
            if self.logged("running"):
                return self
        raise RuntimeError(self.log)

    def save(self):
        """Have it write its sessions to disk, which by itself it does only twice an hour."""
        (file := self.folder / "mosquitto.db").unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        eventually(file.exists)


class Peer:
    """Stands for the machines, and for whoever reads the results. It outlasts restarts of the broker."""

    def __init__(self, broker, listens_to="somstream/#", prepare=lambda client: None):
        self.heard = defaultdict(list)
        """Decoded payloads, by topic."""
        self.client = client = paho.Client(paho.CallbackAPIVersion.VERSION2, f"peer{id(self)}", False)
        subscribed = threading.Event()
        client.on_connect = lambda *_: client.subscribe(listens_to, 1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: self.heard[message.topic].append(
            json.loads(message.payload)
        )
        client.reconnect_delay_set(0.1, 0.1)
        prepare(client)
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        assert subscribed.wait(PATIENCE)

    def send(self, topic, *payloads, **settings):
        self.send_all([(topic, payload) for payload in payloads], **settings)

    def send_all(self, messages, **settings):
        """Returns once the broker has them. A payload that is neither text nor bytes goes as JSON."""
        sent = [
            self.client.publish(
                topic, own if isinstance(own, str | bytes) else json.dumps(own), 1, **settings
            )
            for topic, own in messages
        ]
        for each in sent:
            each.wait_for_publish(PATIENCE)

    def wait_for(self, topic, count=1):
        eventually(lambda: len(self.heard[topic]) >= count)
        return self.heard[topic]

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Bridge(Logged):
    """`flags` go to `somstream mqtt`, and win over the defaults."""

    def __init__(self, folder, broker, daemon, *flags, **environment):
        self.folder, self.environment = Path(folder), environment
        self.folder.mkdir(parents=True, exist_ok=True)
        self.flags = ["--broker", broker.url, "--connect", daemon.endpoint, "--state", self.folder]
        self.flags += ["--http", "127.0.0.1:0", *map(str, flags)]

    def launch(self):
        command = [sys.executable, "-m", "somstream", "mqtt", *self.flags]
        self._launch(command, self.folder / "log", **self.environment)
        return self

    def start(self):
        assert self.launch().logged("subscribed to"), self.log
        return self

    def metrics(self):
        return Scrape(self.logged(r"listening for http on (\S+)")[1])

    def outcomes(self, count):
        """What became of this run's messages, once it has dealt with so many."""

        def counted():
            assert self.process.poll() is None, self.log
            found = self.metrics().by("outcome", "mqtt_messages_total")
            return sum(found.values()) >= count and {name: own for name, own in found.items() if own}

        return eventually(counted, PATIENCE)
