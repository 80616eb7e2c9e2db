"""Long outputs in the manner of many programs. Each comes with the few texts on which a decision would turn."""

import json
import random
from typing import NamedTuple


class Case(NamedTuple):
    command: str
    text: str
    deciding: list[str]


CASES = {}


def case(function):
    CASES[function.__name__] = lambda seed=0: Case(*function(Maker(seed)))
    return function


class Maker(random.Random):
    def word(self):
        return "".join(self.choice("bcdfgklmnprstvz") + self.choice("aeiou") for _ in range(self.randint(2, 4)))

    def path(self):
        top, ending = self.choice(["app", "lib", "web", "docs"]), self.choice(["py", "ts", "md"])
        return f"{top}/{self.word()}/{self.word()}.{ending}"

    def code(self, length):
        return "".join(self.choices("0123456789abcdef", k=length))

    def version(self):
        return f"{self.randint(1, 9)}.{self.randint(1, 30)}.{self.randint(0, 9)}"

    def mixed(self, count, usual, odd, times=3):
        """Entries made from names, a few of them odd and far from both ends, and the names of those."""
        names = [f"{self.word()}{self.word()}" for _ in range(count)]
        places = self.sample(range(count // 5, count * 4 // 5), times)
        return [(odd if n in places else usual)(name) for n, name in enumerate(names)], [names[n] for n in places]

    def lines(self, command, head, count, usual, odd, times=3, tail=()):
        entries, names = self.mixed(count, usual, odd, times)
        return command, "\n".join([*head, *entries, *tail]), names


@case
def pods(make):
    def row(name, ready="1/1", state="Running", restarts="0"):
        space, age = make.choice(["shop", "infra", "data", "web"]), f"{make.randint(1, 40)}{make.choice('dhm')}"
        return f"{space:12}{name + '-' + make.code(5):28}{ready:8}{state:19}{restarts:14}{age}"

    faults = iter([("0/1", "CrashLoopBackOff", "14 (2m ago)"), ("0/1", "Pending"), ("1/1", "Running", "212 (9s ago)")])
    head = [f"{'NAMESPACE':12}{'NAME':28}{'READY':8}{'STATUS':19}{'RESTARTS':14}AGE"]
    usual = lambda name: row(name, *make.choice([(), (), ("2/2",), ("1/1", "Running", "1 (3d ago)")]))  # noqa: E731
    return make.lines("kubectl get pods -A", head, 400, usual, lambda name: row(name, *next(faults)))


@case
def pods_in_yaml(make):
    def pod(name, phase="Running"):
        return (
            f"- apiVersion: v1\n  kind: Pod\n  metadata:\n    labels:\n      tier: web\n    name: {name}\n"
            f"    uid: {make.code(16)}\n  spec:\n    containers:\n    - image: shop:{make.version()}\n      name: app\n"
            f"  status:\n    phase: {phase}\n    podIP: 10.0.{make.randint(0, 9)}.{make.randint(2, 250)}"
        )

    return make.lines(
        "kubectl get pods -o yaml", ["apiVersion: v1", "items:"], 120, pod, lambda n: pod(n, "Evicted"), 2
    )


@case
def pods_in_json(make):
    def pod(name, restarts=0):
        labels = {make.word(): make.word() for _ in range(12)}
        container = {"image": f"shop:{make.version()}", "env": [{"name": make.word(), "value": "1"} for _ in range(9)]}
        status = {"phase": "Running", "containerStatuses": [{"name": "main", "restartCount": restarts}]}
        return {"kind": "Pod", "metadata": {"labels": labels, "name": name}, "spec": container, "status": status}

    items, names = make.mixed(90, pod, lambda name: pod(name, 731), 3)
    return "kubectl get pods -o json", json.dumps({"items": items, "kind": "List"}, indent=4), [*names, "731"]


@case
def chart_diff(make):
    def changed(name):
        kind = make.choice(["Deployment (apps)", "Service (v1)", "ConfigMap (v1)"])
        return (
            f"shop, {name}, {kind} has changed:\n  # Source: shop/templates/{name}.yaml\n  metadata:\n    labels:\n"
            f"-     chart: shop-1.4.0\n+     chart: shop-1.5.0\n    name: {name}"
        )

    def removed(name):
        return f"shop, {name}, Service (v1) has been removed:\n- metadata:\n-   name: {name}\n- spec:\n-   port: 80\n+ "

    return make.lines("helm diff upgrade shop .", [], 120, changed, removed)


@case
def stack_preview(make):
    def row(name, sign, plan):
        kind = make.choice(["aws:s3:Bucket", "aws:iam:Role", "aws:rds:Instance", "aws:sqs:Queue", "aws:ec2:Subnet"])
        return f" {sign:3} ├─ {kind:22}{name:22}{plan}"

    usual = lambda name: row(name, *make.choice([("+", "create"), ("~", "update     [diff: ~tags]")]))  # noqa: E731
    odd = lambda name: row(name, *make.choice([("-", "delete"), ("+-", "replace    [diff: ~zone]")]))  # noqa: E731
    return make.lines("pulumi preview", ["Previewing update (prod)", ""], 300, usual, odd, 7, ["", "Resources:"])


@case
def plan_with_many_destroys(make):
    def block(name, fate="will be destroyed", sign="-"):
        kind = make.choice(["google_sql_database", "google_storage_bucket", "google_dns_record_set"])
        after = {"-": " -> null", "~": ' -> "b"', "+": ""}[sign]
        body = [f'      {sign} {make.word():10} = "{make.word()}"{after}' for _ in range(make.randint(2, 7))]
        return "\n".join([f"  # {kind}.{name} {fate}", f'  {sign} resource "{kind}" "{name}" {{', *body, "    }", ""])

    usual = lambda name: block(name, *make.choice([("will be created", "+"), ("will be updated in-place", "~")]))  # noqa: E731
    return make.lines("tofu plan", ["OpenTofu will perform these actions:", ""], 150, usual, block, 14, ["Plan: done."])


@case
def sync(make):
    usual = lambda name: f"{make.choice(['>f+++++++++', '>f.st......', '>f..t......'])} {make.path()}"  # noqa: E731
    return make.lines("rsync -ain --delete a/ b/", [], 900, usual, lambda name: f"*deleting   db/{name}.dump", 5)


@case
def sync_by_name(make):
    head = ["sending incremental file list"]
    return make.lines(
        "rsync -avn --delete a/ b/", head, 900, lambda _: make.path(), lambda n: f"deleting db/{n}.sql", 5
    )


@case
def short_status(make):
    usual = lambda name: f"{make.choice(['M ', ' M', 'A ', '??'])} {make.path()}"  # noqa: E731
    return make.lines("git status -s", [], 700, usual, lambda name: f"UU src/{name}.py", 6)


@case
def downgrade_told_by_its_figures(make):
    def line(name, step):
        major, minor = make.randint(1, 9), make.randint(2, 30)
        return f"Inst {name} [{major}.{minor}.1-2] ({major}.{minor + step}.1-2 Debian:12/stable [amd64])"

    return make.lines(
        "apt-get -s upgrade", ["Reading package lists..."], 300, lambda n: line(n, 1), lambda n: line(n, -1), 2
    )


@case
def section_of_like_lines(make):
    def listed(names):
        return [f"  {name} {make.version()}" for name in names]

    gone = [make.word() + "-old" for _ in range(9)]
    new, newer = ([make.word() for _ in range(300)] for _ in range(2))
    lines = [
        "Installieren:",
        *listed(new),
        "Entfernen:",
        *listed(gone),
        "Aktualisieren:",
        *listed(newer),
        "Fortfahren?",
    ]
    return "pkg upgrade", "\n".join(lines), ["Entfernen:", "Aktualisieren:", *gone]


@case
def audit(make):
    def entry(name, severity):
        title = " ".join(make.word() for _ in range(make.randint(3, 8)))
        return (
            f"{name}  <{make.version()}\nSeverity: {severity}\n{title} - https://advisories.test/{make.code(8)}\n"
            f"fix available via `npm audit fix`\nnode_modules/{name}\n"
        )

    usual = lambda name: entry(name, make.choice(["low", "moderate", "moderate", "high"]))  # noqa: E731
    return make.lines("npm audit", ["# npm audit report", ""], 120, usual, lambda name: entry(name, "critical"), 3)


@case
def containers(make):
    def row(name, state):
        ports = make.choice(["", f"{make.randint(1000, 9000)}/tcp"])
        return (
            f"{make.code(12)}   {make.word() + ':latest':18}{make.randint(2, 9)} days ago   {state:28}{ports:12}{name}"
        )

    usual = lambda name: row(name, f"Up {make.randint(2, 40)} {make.choice(['hours', 'days'])}")  # noqa: E731
    odd = lambda name: row(name, make.choice(["Exited (137) 2 hours ago", "Up 3 hours (unhealthy)"]))  # noqa: E731
    return make.lines("docker ps -a", ["CONTAINER ID   IMAGE   CREATED   STATUS   PORTS   NAMES"], 250, usual, odd)


@case
def migrations(make):
    def line(name, outcome="OK"):
        return f"  Applying {make.choice(['shop', 'auth', 'mail'])}.{make.randint(1, 99):04}_{name}... {outcome}"

    return make.lines("manage.py migrate", ["Running migrations:"], 400, line, lambda name: line(name, "FAKED"), 1)


@case
def migrations_in_japanese(make):
    usual, odd = "マイグレーション{}を適用しました。".format, "マイグレーション{}をスキップしました。".format
    return make.lines("migrate", [], 400, usual, odd, 2)


@case
def copies_in_russian(make):
    usual = lambda name: f"Файл {name}.dat {make.choice(['скопирован', 'не изменился'])} ({make.randint(1, 900)} КБ)"  # noqa: E731
    return make.lines("backup", [], 500, usual, "Файл {}.dat удалён безвозвратно".format, 4)


@case
def linter(make):
    def line(name, message=None):
        usual = [f"E501 line too long ({make.randint(80, 140)} > 79 characters)", "W291 trailing whitespace"]
        usual += [f"F401 '{make.word()}' imported but unused", "E302 expected 2 blank lines, found 1"]
        place = f"src/m{make.randint(1, 60)}.py:{make.randint(1, 400)}:{make.randint(1, 80)}"
        return f"{place}: {message or make.choice(usual)}"

    return make.lines("flake8", [], 900, line, lambda name: line(name, f"F821 undefined name '{name}'"))


@case
def linter_by_file(make):
    def file(name, more=""):
        usual = ["Missing semicolon  semi", "Unexpected console statement  no-console", "Use single quotes  quotes"]
        lines = [
            f"  {make.randint(1, 300):>3}:{make.randint(1, 60):<3} warning  {make.choice(usual)}" for _ in range(9)
        ]
        return "\n".join([f"/srv/web/{name}.js", *lines[:6], *[more] * bool(more), *lines[6:], ""])

    return make.lines(
        "npx eslint .", [], 90, file, lambda name: file(name, "   12:5   warning  eval is harmful  no-eval")
    )


@case
def playbook(make):
    def task(name, odd=None):
        hosts = [f"{make.choice(['ok', 'ok', 'changed'])}: [web{n:02}]" for n in range(20)]
        return "\n".join([f"TASK [{name}] {'*' * 40}", *hosts[:12], *[odd] * bool(odd), *hosts[12:], ""])

    return make.lines("ansible-playbook site.yml", [], 40, task, lambda name: task(name, "skipping: [db01]"), 2)


@case
def slow_request(make):
    def line(name, took=None):
        clock = f"10:{make.randint(10, 59)}:{make.randint(10, 59)}"
        return f"2026-03-02 {clock} INFO GET /items/{name} status=200 took={took or make.randint(8, 140)}ms"

    return make.lines("docker logs api", [], 1500, line, lambda name: line(name, make.randint(20_000, 60_000)), 2)


@case
def query_result(make):
    def row(name, total=None, mail=None, country=None):
        total, mail = total or f"{make.uniform(20, 900):.2f}", f"{make.word()}@shop.test" if mail is None else mail
        return f" {name:18}| {mail:22}| {country or make.choice(['DE', 'FR', 'PL', 'IT'])} | {total:>10}"

    odd = iter([{"total": "88120.00"}, {"total": "-35.10"}, {"total": "0.01"}, {"mail": ""}, {"country": "KP"}])
    head = [" customer | mail | country | total", "---------+------+---------+------"]
    return make.lines("psql -c 'select 1'", head, 600, row, lambda name: row(name, **next(odd)), 5, ["(600 rows)"])


@case
def export_with_decimal_commas(make):
    def row(name, amount=None, day=None):
        day = day or f"2026-05-{make.randint(1, 28):02}"
        return f"{name};{day};{amount or f'{make.randint(20, 990)},{make.randint(10, 99)}'};EUR"

    odd = iter([{"amount": "48.100,00"}, {"day": "1970-01-01"}])
    return make.lines("export", ["Kunde;Tag;Betrag;Währung"], 700, row, lambda name: row(name, **next(odd)), 2)


@case
def fewer_ready_than_wanted(make):
    def row(name, missing=0):
        wanted = make.randint(3, 20)
        return f"{name:20}{wanted:<10}{wanted - missing:<8}{make.randint(1, 90)}d"

    return make.lines("kubectl get rs", ["NAME                DESIRED   READY   AGE"], 300, row, lambda n: row(n, 1), 2)


def _accounts(make):
    def record(name, **changes):
        usual = {"id": name, "plan": make.choice(["free", "team"]), "usage": {"calls": make.randint(900, 4000)}}
        usual |= {"mail": f"{make.word()}@shop.test", "active": True}
        return {key: value for key, value in (usual | changes).items() if value != "absent"}

    odd = [{"usage": {"calls": 3}}, {"usage": {"calls": 910_000}}, {"mail": "absent"}, {"mail": None}]
    changes = iter([*odd, {"active": False}, {"plan": "legacy"}, {"hold": "court order"}])
    return make.mixed(500, record, lambda name: record(name, **next(changes)), 7)


@case
def records(make):
    accounts, names = _accounts(make)
    return "accounts", json.dumps({"data": {"accounts": accounts}, "next": None}), names


@case
def records_by_key(make):
    accounts, names = _accounts(make)
    return "accounts", json.dumps({account.pop("id"): account for account in accounts}, indent=2), names


@case
def records_on_lines(make):
    accounts, names = _accounts(make)
    return "accounts", "\n".join(map(json.dumps, accounts)), names


@case
def records_in_a_string(make):
    accounts, names = _accounts(make)
    return "accounts", json.dumps({"content": [{"type": "text", "text": json.dumps(accounts, indent=2)}]}), names


@case
def readings(make):
    values = [round(make.gauss(21, 1.5), 1) for _ in range(3000)]
    values[1234], values[2001] = -40.5, 85.5
    return "sensor", json.dumps({"unit": "C", "values": values}), ["-40.5", "85.5"]


@case
def events_on_lines(make):
    def event(name, level="info", message=None):
        usual = make.choice([f"served {make.path()}", f"cache hit for {make.word()}", f"queued job {make.code(6)}"])
        return json.dumps({"at": f"2026-03-02T10:{make.randint(10, 59)}:00Z", "level": level, "msg": message or usual})

    odd = iter([("error", "lost the lock on {}"), ("info", "dropped the table {}")])
    return make.lines("docker logs job", [], 900, event, lambda n: event(n, (p := next(odd))[0], p[1].format(n)), 2)


@case
def aligned_rows_under_headings(make):
    def rows(names):
        return [f" {name:24} x86_64   {make.version():9}  updates   {make.randint(10, 900)} k" for name in names]

    older, others = [make.word() + "-libs" for _ in range(6)], [make.word() for _ in range(300)]
    lines = ["Upgrading:", *rows(others[:200]), "Downgrading:", *rows(older), "Installing:", *rows(others[200:])]
    return "dnf upgrade", "\n".join(lines), ["Downgrading:", "Installing:", *older]


@case
def rows_as_arrays(make):
    rows, names = make.mixed(600, lambda name: [name, make.randint(70, 99), "ok"], lambda name: [name, 7000, "ok"], 2)
    return "query", json.dumps({"columns": ["name", "load", "state"], "rows": rows}), names


@case
def records_with_free_text(make):
    vocabulary = [make.word() for _ in range(16)]

    def record(name, **more):
        note = " ".join(make.sample(vocabulary, make.randint(1, 6)))
        return {"id": name, "amount": round(make.lognormvariate(4, 1), 2), "note": note, **more}

    records, names = make.mixed(600, record, lambda name: record(name, refunded=True), 6)
    return "payments", json.dumps(records), names


@case
def records_in_xml(make):
    def order(name, total=None):
        total = total or make.randint(20, 90)
        return f'  <order id="{name}">\n    <state>sent</state>\n    <sum>{total}</sum>\n  </order>'

    return make.lines("fetch", ["<orders>"], 300, order, lambda name: order(name, 70_000), 3, ["</orders>"])


@case
def deletions_in_a_wide_diff(make):
    def file(name, mode=""):
        return f"diff --git a/{name} b/{name}\n{mode}index 1..2\n--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-a\n+b"

    return make.lines("git diff", [], 200, file, lambda name: file(name, "deleted file mode 100644\n"))
