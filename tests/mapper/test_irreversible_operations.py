"""Detection of operations that replace a credential or cannot be undone."""

import pytest

from tests.mapper.test_destructive_verbs import build_tool


@pytest.mark.parametrize(
    ("route", "name", "description", "expected"),
    [
        ("POST /me/reset-token", "op1", "", True),
        ("POST /keys/{id}/rotate", "op1", "", True),
        ("POST /a", "AdminKeys_Regenerate", "", True),
        ("GET /a", "GET_RotateEncryptionKey", "", True),
        ("POST /a", "voidInvoice", "", True),
        ("POST /a", "finalize", "Finalizes the ledger. This cannot be undone.", True),
        ("POST /a", "merge_contacts", "Combines two contacts. Merging is irreversible.", True),
        ("POST /a", "close_account", "Permanently closes the account.", True),
        ("POST /a", "sendPasswordResetEmail", "", False),
        ("POST /a", "resetPassword", "Sends an email with a link.", False),
        ("GET /password/reset", "op1", "", False),
        ("POST /a", "rotateImage", "", False),
        ("POST /a", "enableKeyRotation", "", False),
        ("POST /a", "restore", "Restores a user. Groups are deleted permanently.", False),
        ("POST /a", "archive", "Archives a card. Deleting a card cannot be undone.", False),
        ("GET /a", "get_issue", "Returns 301 Moved Permanently. This cannot be undone.", False),
    ],
)
def test_irreversible_operation_requires_confirmation(route, name, description, expected):
    assert build_tool(route, name, extensions={"description": description}).confirm is expected


@pytest.mark.parametrize(
    ("route", "name", "summary", "expected"),
    [
        ("POST /a", "op1", "Refund a captured payment", True),
        ("POST /a", "createPayout", "", True),
        ("POST /a", "op1", "Transfer funds between accounts", True),
        ("POST /a", "op1", "Create an ACH transfer", True),
        ("POST /a", "op1", "Charge a saved card", True),
        ("POST /a", "initiatePayment", "", True),
        ("POST /a", "partners.subscriptions.cancel", "", True),
        ("PUT /a", "cancelOrderById", "", True),
        ("POST /v1/transfers", "PostTransfers", "", True),
        ("POST /charges/{id}/capture", "op1", "", True),
        ("POST /orders/{id}:cancel", "op1", "", True),
        ("POST /memos/{id}/refunds", "op1", "", True),
        ("PUT /orders/{id}/refund", "op1", "", True),
        ("PUT /settings/refunds", "op1", "Update refund settings", False),
        ("POST /a", "op1", "Reverse the sort order", False),
        ("POST /refunds", "op1", "Search refunds", False),
        ("POST /refunds/{id}", "PostRefundsRefund", "", False),
        ("GET /orders/{id}/refund", "op1", "", False),
        ("POST /simulations/refunds", "op1", "", False),
        ("POST /a", "op1", "Entity Transfer Create", False),
        ("POST /a", "createRefundPolicy", "", False),
        ("POST /a", "op1", "Create a charge station", False),
        ("POST /a", "op1", "Create a payment method", False),
        ("POST /repos/{id}/transfer", "transferRepo", "Transfer a repository", False),
        ("POST /jobs/{id}/cancel", "Jobs_CancelAtSubscription", "", False),
        ("POST /a", "startPacketCapture", "Capture a screenshot", False),
    ],
)
def test_financial_operation_requires_confirmation(route, name, summary, expected):
    assert build_tool(route, name, summary).confirm is expected
