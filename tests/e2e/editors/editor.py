"""Drives a headless Neovim by its own RPC, and listens in on what the plugin says to a daemon."""

import contextlib
import random
import socket
import subprocess
import threading

import msgpack
from harness import ROOT, TIMEOUT, Client, wait_until

PLUGIN = ROOT / "client/nvim"


class Neovim:
    def __init__(self, program, home):
        address = home.path / "nvim"
        command = [
            program,
            "--clean",
            "-n",
            "--cmd",
            "set noshowmode",
            "--headless",
            "--listen",
            address,
            "--cmd",
            f"set rtp+={PLUGIN}",
        ]
        self.process = subprocess.Popen(command, env=home.client_env, cwd=home.path, stdin=subprocess.DEVNULL)
        self.client = wait_until(lambda: self._try_connect(address))
        wait_until(lambda: self.lua("return vim.v.vim_did_enter == 1"))
        self.lua("Notes = {}; vim.notify = function(text) table.insert(Notes, text) end; vim.o.columns = 400")

    @staticmethod
    def _try_connect(address):
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return Client(address)

    def close(self):
        self.client.close()
        self.process.kill()
        self.process.wait(TIMEOUT)

    def call(self, method, *args):
        self.client.write([0, 1, method, args])
        _, _, error, result = self.client.read()
        assert not error, error
        return result

    def lua(self, code, *args):
        return self.call("nvim_exec_lua", code, args)

    def setup(self, **options):
        self.lua("require('dsd').setup(...)", options)

    def type(self, keys):
        """Neovim takes keys before the next request."""
        self.call("nvim_input", keys)

    def fill(self, *lines):
        self.call("nvim_buf_set_lines", 0, 0, -1, True, lines)

    def text(self, buffer=0):
        return "\n".join(self.call("nvim_buf_get_lines", buffer, 0, -1, True))

    def virtual_text(self, namespace):
        """What the marks of that namespace draw, a line for each line."""
        number = self.call("nvim_create_namespace", namespace)
        marks = [mark[3] for mark in self.call("nvim_buf_get_extmarks", 0, number, 0, -1, {"details": True})]
        lines = [line for mark in marks for line in [mark.get("virt_text"), *mark.get("virt_lines", [])] if line]
        return "\n".join(line[0][0] for line in lines)

    def notes(self):
        return self.lua("return Notes")

    def await_note(self, words):
        note = wait_until(lambda: next((note for note in self.notes() if words in note), None))
        self.lua("Notes = {}")
        return note


class Tap:
    """A socket that leads to the daemon's. It keeps the jobs that pass, and hands the answers on in random crumbs."""

    def __init__(self, daemon):
        self.jobs = []
        self.flowing = threading.Event()
        self.flowing.set()
        self.path = str(daemon.home.path / "tap")
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(self.path)
        self.listener.listen()
        threading.Thread(target=self._serve, args=[str(daemon.socket)], daemon=True).start()

    def _serve(self, path):
        with self.listener, self.listener.accept()[0] as editor, socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(path)
            threading.Thread(target=self._answer, args=[daemon, editor], daemon=True).start()
            with contextlib.suppress(OSError):
                for message in msgpack.Unpacker(editor.makefile("rb", buffering=0)):
                    if message[0] == 0 and message[2] == "submit":
                        self.jobs.append(message[3][0])
                    daemon.sendall(msgpack.packb(message))

    def _answer(self, daemon, editor):
        rng = random.Random(1)
        with contextlib.suppress(OSError):
            while crumb := daemon.recv(rng.randint(1, 9)):
                self.flowing.wait()
                editor.sendall(crumb)
