"""A real Prometheus on loopback, which scrapes one daemon with the files of docs/monitoring."""

import json
import re
import urllib.parse
import urllib.request

import yaml

from .environment import PATIENCE, SOURCE, need_tool, wait_until
from .metrics import free_port

MONITORING = SOURCE / "docs/monitoring"


class Prometheus:
    def __init__(self, sandbox, target_port):
        config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{target_port}"]
        (sandbox.path / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.address = f"127.0.0.1:{free_port()}"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        process = sandbox.spawn(need_tool("prometheus"), f"--config.file={sandbox.path}/prometheus.yml",
                                f"--storage.tsdb.path={sandbox.path}/tsdb",
                                f"--web.listen-address={self.address}")
        wait_until(lambda: "Server is ready" in process.log.read_text(), "Prometheus to start")

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with self.opener.open(url, timeout=PATIENCE) as reply:
            return json.load(reply)["data"]

    def find(self, query, labels):
        """Waits until the query gives a series that has these labels."""
        query = re.sub(r"\$(instance|session)", ".+", query)
        query = query.replace("$__rate_interval_ms", "60000").replace("$__rate_interval", "1m")
        wait_until(lambda: any(set(labels) <= row["metric"].keys()
                               for row in self.get("query", query=query)["result"]), f"{labels} from {query}")

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]
