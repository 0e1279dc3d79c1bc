"""The one lock for short updates that threads share: totals, metrics, counts and memory stores."""

import os
import threading

# Re-entrant, because garbage collection can end a call while it is held. It is taken around a
# fork, so that no child inherits it locked.
shared_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=shared_lock.acquire,
        after_in_parent=shared_lock.release,
        after_in_child=shared_lock.release,
    )
