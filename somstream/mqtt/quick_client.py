"""paho's client, with less work for each message that it receives. This alone builds on paho's internals."""

import logging
import struct
from collections.abc import Callable, Sequence

from paho.mqtt import client as paho
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.properties import VariableByteIntegers

_READ_BYTES = 2**16
_pack_acknowledgement = struct.Struct("!BBH").pack

_log = logging.getLogger(__name__)


class QuickClient(paho.Client):
    """paho makes three system calls to read a message and one to acknowledge it. Here many share one."""

    on_receive: Callable[[str, bytes, int, bool, bool], None]
    """In place of `on_message`: the topic, payload, packet id, and whether it is resent and retained."""

    _buffer, _position = b"", 0

    def read_all(self) -> None:
        """Deal with every packet of one read, since the socket will not tell of those again."""
        try:
            self.loop_read()
            while self._position < len(self._buffer) and self.socket():
                self.loop_read()
        except (KeyError, ValueError) as error:
            # Mosquitto refuses a large message with a reason that paho does not know, and cannot get past.
            _log.warning("the broker sent a packet that cannot be read: %s", error)
            self._sock_close()

    def acknowledge(self, packet_ids: Sequence[int]) -> None:
        packets = b"".join([_pack_acknowledgement(paho.PUBACK, 2, number) for number in packet_ids])
        self._packet_queue(paho.PUBACK, packets, packet_ids[-1], 1)

    def _sock_recv(self, bufsize: int) -> bytes:
        start = self._position
        if start >= len(self._buffer):
            # More than a TLS record holds, so that none of one stays behind where a poll cannot see it.
            self._buffer, start = super()._sock_recv(max(bufsize, _READ_BYTES)), 0
        self._position = start + bufsize
        return self._buffer[start : start + bufsize]

    def _handle_publish(self) -> MQTTErrorCode:
        """The bridge needs none of a message's MQTT 5 properties, and subscribes at QoS 1 at most."""
        flags, packet = self._in_packet["command"], bytes(self._in_packet["packet"])
        try:
            start, packet_id = 2 + (packet[0] << 8 | packet[1]), 0
            topic = packet[2:start].decode(errors="replace")
            if flags & 0b0110:
                packet_id, start = packet[start] << 8 | packet[start + 1], start + 2
            if self._protocol == paho.MQTTv5:
                start += sum(VariableByteIntegers.decode(packet[start:])) if packet[start] else 1  # type: ignore[no-untyped-call]
        except IndexError:
            return MQTTErrorCode.MQTT_ERR_PROTOCOL
        self.on_receive(topic, packet[start:], packet_id, flags & 0b1000 != 0, flags & 1 != 0)
        return MQTTErrorCode.MQTT_ERR_SUCCESS
