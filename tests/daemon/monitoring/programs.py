"""The outside programs that monitoring is checked with."""

import shutil
import subprocess

import pytest


def program(name):
    """Its path. The test is skipped without it."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def run(name, *arguments, **options):
    """The output of a program that must succeed."""
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
