"""Print, as JSON, the URL that AWS's own signer makes for MSK from these made-up credentials at that time."""

import base64
import json
import sys
from datetime import UTC, datetime
from unittest.mock import patch

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.credentials import CredentialProvider, Credentials


class Given(CredentialProvider):
    def load(self):
        return Credentials(key_id, secret, session_token or None)


region, time, key_id, secret, session_token = sys.argv[1:]
signed_at = datetime.strptime(time, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
with patch("botocore.auth.get_current_datetime", return_value=signed_at):
    token, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(
        region, Given()
    )
print(json.dumps(base64.urlsafe_b64decode(token + "==").decode()))
