"""The HTTP API as one key sees it."""

import httpx

from tests.harness.waiting import TIMEOUT_S, wait_until


class Client(httpx.Client):
    """`get`, `post` and the like take paths below /v1 and return any response. The helpers insist on success."""

    def __init__(self, url, key, workspace=None):
        super().__init__(
            base_url=f"{url}/v1",
            headers={"authorization": f"Bearer {key}"},
            timeout=TIMEOUT_S,
            trust_env=False,
            verify=False,  # It speaks plain HTTP, and loading the trust store takes 50 ms a client.
            # A kept connection could be closed by the server just as a request leaves.
            limits=httpx.Limits(keepalive_expiry=1),
        )
        self.url = url
        self.key = key
        self.workspace = workspace
        """The reply to `POST /workspaces`."""

    @property
    def environment(self):
        """The variables with which the CLI acts as this key."""
        return {"STEADYSYNC_URL": self.url, "STEADYSYNC_API_KEY": self.key}

    def call(self, method, path, body=None, **params):
        response = self.request(method, path, json=body, params=params or None)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def items(self, path, **params):
        """Every item of a list, over all its pages."""
        page = self.call("GET", path, **params)
        items = page["items"]
        while page["next"]:
            page = self.call("GET", path, **params, after=page["next"])
            items += page["items"]
        return items

    def put_connection(self, name, body):
        return self.call("PUT", f"/connections/{name}", body)

    def put_sync(self, name, body):
        return self.call("PUT", f"/syncs/{name}", body)

    def publish(self, name):
        return self.call("POST", f"/syncs/{name}/publish")

    def sync_table(self, name, source_url, receiver, source, **definition):
        """Publish a sync from Postgres to `receiver`. `source` is like `{"table": "people", "key": "id"}`."""
        self.put_connection(f"{name}-source", {"type": "postgres", "url": source_url})
        self.put_connection(f"{name}-hook", receiver.connection)
        definition["source"] = {"connection": f"{name}-source", **source}
        definition["destination"] = {"connection": f"{name}-hook", **definition.get("destination", {})}
        self.put_sync(name, definition)
        return self.publish(name)

    def sync(self, name):
        return self.call("GET", f"/syncs/{name}")

    def runs(self, name):
        return self.items(f"/syncs/{name}/runs")

    def get_run(self, run):
        """`run` is a run or its id, here and in `wait`."""
        return self.call("GET", f"/runs/{run['id'] if isinstance(run, dict) else run}")

    def start_run(self, name, kind="manual"):
        """Waits out an automatic retry of parked records, for longer than the API does."""
        while True:
            response = self.post(f"/syncs/{name}/runs", json={"kind": kind})
            in_the_way = response.json().get("run") if response.status_code == 409 else None
            if not in_the_way or in_the_way["trigger"] != "redeliver":
                assert response.is_success, f"POST /syncs/{name}/runs: {response.status_code} {response.text}"
                return response.json()
            self.wait(in_the_way)

    def wait(self, run, *, status=None, timeout_s=TIMEOUT_S):
        """The run, or the last of its replacements, once it has `status` or else has finished."""

        def settled():
            nonlocal run
            run = self.get_run(run)
            while run["replaced_by"] and run["status"] != status:
                run = self.get_run(run["replaced_by"])
            return run["status"] == status or run["finished_at"]

        try:
            wait_until(settled, timeout_s)
        except AssertionError as error:
            raise AssertionError(f"The run did not {f'become {status}' if status else 'finish'}: {run}") from error
        assert status in (None, run["status"]), f"The run ended without becoming {status}: {run}"
        return run

    def run(self, name, kind="manual", **waiting):
        """Start a run and wait for it."""
        return self.wait(self.start_run(name, kind), **waiting)
