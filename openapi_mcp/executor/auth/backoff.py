"""Delays the next sign-in attempt after consecutive failures."""

import math
import time

from openapi_mcp.model.errors import CredentialError


class Backoff:
    """Tracks when to retry. The nth consecutive failure uses the nth delay, and the last delay repeats."""

    def __init__(self, *delays_seconds: float) -> None:
        self._delays_seconds = delays_seconds
        self._failure_count = 0
        self._retry_at = -math.inf

    @property
    def is_active(self) -> bool:
        return self.remaining_seconds > 0

    @property
    def remaining_seconds(self) -> float:
        return self._retry_at - time.monotonic()

    def record_failure(self) -> None:
        self._retry_at = (
            time.monotonic() + self._delays_seconds[min(self._failure_count, len(self._delays_seconds) - 1)]
        )
        self._failure_count += 1

    def record_success(self) -> None:
        self._failure_count = 0
        self._retry_at = -math.inf


class LoginThrottle:
    """Delays password attempts after a failure, because a few consecutive failures can lock an account."""

    def __init__(self) -> None:
        self._rejection_backoff = Backoff(900, 3600, 6 * 3600)
        self._outage_backoff = Backoff(0, 10, 60, 300)  # some servers return 500 for a wrong password
        self._last_failure_reason = ""

    def raise_if_throttled(self) -> None:
        """Raise CredentialError while a backoff delay is active."""
        seconds = max(self._rejection_backoff.remaining_seconds, self._outage_backoff.remaining_seconds)
        if seconds > 0:
            raise CredentialError(
                f"{self._last_failure_reason} To avoid an account lockout, the bridge does not sign in again for "
                f"{math.ceil(seconds / 60)} min, or until it is restarted."
            )

    def record_failure(self, reason: str, status: int) -> None:
        is_outage = status >= 500 or status in (408, 429)
        (self._outage_backoff if is_outage else self._rejection_backoff).record_failure()
        self._last_failure_reason = reason

    def record_success(self) -> None:
        self._rejection_backoff.record_success()
        self._outage_backoff.record_success()
