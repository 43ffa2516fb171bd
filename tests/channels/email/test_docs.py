import subprocess
from io import StringIO

from dotenv import dotenv_values

from hitl.channels.email.smtp import SmtpClient
from hitl.testing import call
from tests.docs.pages import blocks
from tests.support.people import ANA, BEN

REVIEWING, EMAIL = "docs/guides/reviewing.md", "docs/guides/channels.md#email"


def test_the_pages_settings_start_the_inbox_and_their_policy_is_mailed(system, smtp, tmp_path):
    subprocess.run(["sh", "-ec", *blocks(REVIEWING, "sh")], cwd=tmp_path, check=True)
    examples = [(tmp_path / ".env").read_text()]
    examples += blocks(REVIEWING, "dotenv") + blocks(EMAIL, "dotenv")
    settings = {
        k.lower(): v for k, v in dotenv_values(stream=StringIO("\n".join(examples))).items()
    }
    system.restart(**settings)
    assert "Sign in with accounts.google.com" in system.new_web_process().get("/sign-in").text
    assert SmtpClient.of(system.settings).user == "hitl@example.com"

    system.restart(**{k: v for k, v in settings.items() if not k.startswith("smtp_")})
    system.edit_policy(system.policy_path.read_text(), *blocks(EMAIL, "toml"))
    system.ask(call("run_sql", query="SELECT 1"))
    assert system.smtp.recipients() == [ANA, BEN]
    assert smtp.mails[0].links[0].startswith("https://hitl.example.com/m/")
