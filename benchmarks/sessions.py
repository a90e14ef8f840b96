"""A browser's side of Streamlit's protocol, without the drawing: one machine can then be thirty visitors."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qsl

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import ClientConnection, connect

from cutaway.app.access import COOKIE


class Session:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self.elements: list = []
        self.errors: list[str] = []
        self.address: dict[str, str] = {}
        self.first_chart: float | None = None

    def open(self, link: str, press: str | None = None) -> float:
        """Seconds until the server has sent the whole page. `press` is the label of a button already on it."""
        page, _, query = link.lstrip("/").partition("?")
        request = BackMsg()
        request.rerun_script.page_name, request.rerun_script.query_string = page, query
        if press:
            button = next(each.button for each in self.elements if each.button.label == press)
            request.rerun_script.widget_states.widgets.add(id=button.id, trigger_value=True)
        self.elements, self.first_chart, began = [], None, time.perf_counter()
        self._socket.send(request.SerializeToString())
        while True:
            message = ForwardMsg.FromString(self._socket.recv(timeout=180))
            if message.HasField("page_info_changed"):
                self.address = dict(parse_qsl(message.page_info_changed.query_string))
            elif message.delta.HasField("new_element"):
                self.elements.append(element := message.delta.new_element)
                if element.HasField("bidi_component") and self.first_chart is None:
                    self.first_chart = time.perf_counter() - began
                if element.HasField("exception") or element.alert.format == element.alert.ERROR:
                    self.errors.append(element.exception.message or element.alert.body)
            elif message.HasField("script_finished") and message.script_finished == message.FINISHED_SUCCESSFULLY:
                return time.perf_counter() - began

    def texts(self) -> list[str]:
        return [each.markdown.body for each in self.elements if each.HasField("markdown")]


@contextmanager
def session(lab: str, visitor: str | None = None) -> Iterator[Session]:
    """A new tab. Tabs with the same `visitor` (32 hexadecimal digits) are one visitor's."""
    headers = {"Cookie": f"{COOKIE}={visitor or secrets.token_hex(16)}"}
    address = lab.replace("http", "ws", 1) + "/_stcore/stream"
    with connect(address, additional_headers=headers, proxy=None, max_size=None, open_timeout=120) as socket:
        yield Session(socket)
