import errno
import os

import jax
import pytest
from jax._src import compiler

from igsm.errors import UserError
from igsm.runs import files


def test_out_writes_through_a_link_and_two_writers_do_not_mix(tmp_path):
    link, target = tmp_path / "link", tmp_path / "target"
    link.symlink_to(target)
    with files.output(link) as first:
        first.write(b"1" * 9)
        first.flush()
        with files.output(link) as second:
            second.write(b"22")
        assert target.read_bytes() == b"22"
        first.write(b"1")
    assert link.is_symlink() and target.read_bytes() == b"1" * 10
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_a_full_disk_is_named_and_the_old_file_stays(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = files.resolve(tmp_path) / "file"
    files.write_atomically(path, "old")
    log = files.GrowingFile(path.parent / "log", b"")
    monkeypatch.setattr(os, "fsync", full)
    for write in (files.write_atomically, files.write_output):
        with pytest.raises(OSError, match=f"No space left on device: '{path}'"):
            write(path, b"new")
    with pytest.raises(OSError, match="log'"):
        log.sync()
    assert path.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_a_folders_name_is_never_a_pattern(tmp_path):
    for name in ("a[1]", "a1", "a*"):
        files.write_atomically(files.resolve(tmp_path / name) / "x.txt", name)
    for name in ("a[1]", "a*"):
        assert [x.read_text() for x in files.resolve(tmp_path / name).glob("*.txt")] == [name]
    with pytest.raises(UserError, match="pattern"):
        files.resolve("gs://bucket/a[1]")


def test_a_gpus_compiler_is_given_no_folder_that_it_must_write_to():
    assert jax.config.values["jax_compilation_cache_dir"]
    owner = compiler.get_compile_options(1, 1)  # `debug_options` does not keep it alive
    options = owner.executable_build_options.debug_options
    assert not options.xla_gpu_per_fusion_autotune_cache_dir
    assert not options.xla_gpu_kernel_cache_file
