"""`--web.user`: the listener's own process."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from tests.support.certificates import Authority
from tests.support.exporter import Exporter, eventually, run
from tests.support.kubelet import Kubelet
from tests.support.listener import get, listener_of, status_of


def has_ended(pid):
    with contextlib.suppress(OSError):
        return status_of(pid)["State"][0] == "Z"
    return True


def test_it_has_no_privilege_is_replaced_and_ends_with_the_exporter(tmp_path):
    with Kubelet() as kubelet:
        flags = "--simulate=b60", "--web.user=65533:65531", f"--state.directory={tmp_path}"
        with Exporter(*flags, f"--kubelet.socket={kubelet.socket}", env={"API_KEY": "hunter2"}) as exporter:
            exporter.until(lambda series: series.value("sysman_exporter_source_up", source="kubelet") == 1)
            first = listener_of(exporter)
            status = status_of(first)
            assert {int(*status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb")} == {0}
            assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
            if os.geteuid() == 0:  # nobody else may change user, or look into that process
                assert (status["Uid"], status["Gid"], status["Groups"]) == (["65533"] * 4, ["65531"] * 4, [])
                assert "hunter2" not in Path(f"/proc/{first}/environ").read_text()
                held = [os.readlink(link) for link in Path(f"/proc/{first}/fd").iterdir() if int(link.name) > 2]
                assert {name.partition(":")[0] for name in held} == {"socket"}
            else:
                assert "can't become user 65533" in exporter.log

            os.kill(first, signal.SIGKILL)
            assert exporter.scrape().sum("hw_gpu_up") == 1
            assert exporter.document("/api/v1/jobs?limit=1")["node"]
            assert exporter.get("/api/v1/jobs?limit=x")[0] == 400
            eventually(lambda: "the listener is being replaced" in exporter.log)

            second = listener_of(exporter)
            exporter.process.kill()
            eventually(lambda: has_ended(second))


def test_it_serves_a_key_that_only_the_exporter_may_read_on_a_python_without_memfd_create(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; vars(os).pop('memfd_create', None)")
    authority = Authority(tmp_path)
    authority.issue("server").key.chmod(0o600)
    (tmp_path / "web.yaml").write_text("tls_server_config: {cert_file: server.crt, key_file: server.key}")
    flags = "--simulate=b60", "--web.user=65533", f"--web.config.file={tmp_path}/web.yaml"
    with Exporter(*flags, env={"PYTHONPATH": str(tmp_path)}) as exporter:
        eventually(lambda: b"hw_gpu_up{" in get(exporter.port, tls=authority.client()).body)
        listener = listener_of(exporter)
        assert exporter.stop() == 0
        assert has_ended(listener)
        assert "level=error" not in exporter.log


@pytest.mark.parametrize(("user", "cause"), [("root", "than root"), ("7:0", "than root"), ("nobdy", "no such user")])
def test_a_bad_user_is_refused(user, cause):
    done = run("serve", "--simulate=b60", f"--web.user={user}")
    assert (done.returncode, cause in done.stderr) == (2, True)
