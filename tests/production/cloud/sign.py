"""Prints the token that AWS's own signer makes. The arguments are the region and the time, as in X-Amz-Date."""

import sys
from datetime import datetime, timezone
from unittest.mock import patch

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

region, time = sys.argv[1:]
clock = datetime.strptime(time, "%Y%m%dT%H%M%SZ").replace(tzinfo=timezone.utc)
with patch("botocore.auth.get_current_datetime", return_value=clock):
    print(MSKAuthTokenProvider.generate_auth_token(region)[0])
