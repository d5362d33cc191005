"""While a call waits, other threads run and Ctrl-C ends it."""

import subprocess
import sys

import torch
from torch._higher_order_ops import while_loop

import pumice

# A thread that keeps the interpreter's lock is never made to give it up here. So the signal comes
# only if the endless call releases the lock, and the script ends only if the call heeds the signal.
SCRIPT = """
import os, signal, sys, threading, time
import numpy, pumice

program, start = pumice.load(sys.argv[1]), numpy.zeros(4, "float32")
step, endless = numpy.ones(4, "float32"), start
assert program(start, step)[0].tolist() == [3] * 4
sys.setswitchinterval(1000)
threading.Thread(target=lambda: (time.sleep(0.3), os.kill(os.getpid(), signal.SIGINT))).start()
try:
    program(start, endless)
except KeyboardInterrupt:
    print(program(start, step)[0].tolist())
"""


def test_ctrl_c_ends_an_endless_call_and_the_program_goes_on(tmp_path):
    def model(x, step):
        return while_loop(lambda x: x.sum() < 10, lambda x: (x + step,), (x,))

    pumice.export(model, (torch.zeros(4), torch.ones(4)), tmp_path / "loop.pt2")
    command = [sys.executable, "-c", SCRIPT, tmp_path / "loop.pt2"]
    assert subprocess.check_output(command, text=True, timeout=120) == "[3.0, 3.0, 3.0, 3.0]\n"
