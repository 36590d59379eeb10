"""Detection of destructive operations from their summary, operation ID and path."""

import pytest

from tests.support import make_offline_bridge, make_spec


def build_tool(route, name="", summary="", **settings):
    """Return the tool for a spec with one operation, or None if `settings` filter it out."""
    operation = {"operationId": name or None, "summary": summary} | settings.pop("extensions", {})
    document = make_spec({route: operation})
    return next(iter(make_offline_bridge(document, **settings).catalog.tools()), None)


@pytest.mark.parametrize(
    ("route", "name", "summary"),
    [
        ("POST /chat.delete", "chat_delete", ""),
        ("POST /a", "projects.datasets.batchDelete", ""),
        ("POST /a", "record_set_delete", ""),
        ("POST /a", "delete_mailing_list", ""),
        ("POST /a", "list_remove", ""),
        ("POST /a", "deleteStatus", ""),
        ("POST /a", "createOrDeleteLinks", ""),
        ("POST /a", "sql.instances.truncateLog", ""),
        ("POST /a", "op1", "[Beta] Permanently erases a disk"),
        ("POST /a", "op1", "Use this method to delete a message"),
        ("PUT /a", "op1", "Create, update or delete rows"),
        ("POST /a", "op1", "根据ID批量删除用户"),
        ("POST /a", "op1", "清空回收站"),
        ("POST /a", "op1", "ユーザーを削除する"),
        ("POST /a", "op1", "Benutzer löschen"),
        ("POST /user/del", "op1", ""),
        ("POST /files/{id}:purge", "op1", ""),
        ("GET /users/delete/{id}", "op1", ""),
        ("GET /a", "GET_DeleteUser", ""),
        ("GET /deleteGroup", "get_delete_group", ""),
        ("GET /a", "deleteGroupUsingGET", ""),
        ("GET /a", "op1", "删除订单"),
        ("GET /a", "deleteStatus", "Delete a status"),
        ("GET /a", "getUsersDelete", "Delete a user"),
        ("GET /a", "clearAllUsingGET", ""),
        ("POST /a", "op1", "删除播放列表"),
        ("POST /a", "op1", "系统设置-删除"),
        ("POST /a", "op1", "Permanently and irreversibly deletes a user"),
        ("POST /a", "op1", "Allows an administrator to delete a user"),
        ("POST /a", "op1", "Close the account and delete its data"),
        ("POST /a", "autoScalingGroups_delete", ""),
        ("POST /a", "allowList.delete", ""),
        ("POST /a", "Delete_Mailing_List", ""),
        ("POST /a", "tables_drop_create", ""),
        ("POST /a", "forceDropTable", ""),
        ("POST /v1/{team}/users/destroy/{id}.json", "op1", ""),
    ],
)
def test_destructive_verb_requires_confirmation_and_is_not_read_only(route, name, summary):
    tool = build_tool(route, name, summary)
    assert (tool.confirm, tool.annotations) == (True, {"readOnlyHint": False, "destructiveHint": True})
    assert build_tool(route, name, summary, read_only=True) is None


@pytest.mark.parametrize(
    ("route", "name", "summary"),
    [
        ("GET /deleted", "list_deleted_files", "List deleted files"),
        ("GET /delete/status", "get_delete_status", ""),
        ("GET /purge", "op1", "Get the last purge"),
        ("GET /a", "Client_CanDelete", ""),
        ("GET /a", "emptyLegs", "Empty legs"),
        ("GET /a", "StockRemove_QueryFields", ""),
        ("POST /undelete", "undelete_file", ""),
        ("POST /a", "chats.undoSoftDelete", ""),
        ("POST /delete/cancel", "cancelDelete", "Cancel a delete"),
        ("POST /a", "instances.setDiskAutoDelete", ""),
        ("POST /runners/remove-token", "create-remove-token", "Create a remove token"),
        ("POST /a", "createDropShipment", ""),
        ("POST /a", "op1", "Restore a deleted product"),
        ("GET /a", "op1", "查询已删除的文件"),
        ("GET /a", "op1", "获取删除状态"),
        ("POST /a", "op1", "撤销删除"),
        ("GET /menu-del-dia", "ventasDelMes", "Obtiene las ventas del mes"),
        ("GET /a", "delete_requests_list", ""),
        ("GET /a", "DeleteRequestsController_findOne", ""),
        ("POST /a", "ListPurgeJobs", ""),
        ("POST /a", "dropOffParcel", ""),
        ("POST /clear-cache", "op1", "Clear the cache"),
        ("POST /a", "trash_restore", ""),
        ("PUT /a", "vm_delete_protection_update", ""),
        ("GET /a", "op1", "削除済みファイルの一覧"),
    ],
)
def test_non_destructive_use_of_verb_needs_no_confirmation(route, name, summary):
    tool = build_tool(route, name, summary)
    assert (tool.confirm, tool.read) == (False, route.startswith("GET"))


@pytest.mark.parametrize(
    ("description", "needs_confirmation"), [("<p>Deletes the policy.", True), ("The rules.", False)]
)
def test_description_classifies_get_with_ambiguous_name(description, needs_confirmation):
    assert build_tool("GET /a", "DeletePolicy", extensions={"description": description}).confirm == needs_confirmation


def test_config_and_x_mcp_override_verb_detection():
    assert not build_tool("POST /a", "removeBackground", tools={"*": {"destructive": False}}).confirm
    assert not build_tool("POST /a", "removeBackground", extensions={"x-mcp": {"destructive": False}}).confirm
    assert build_tool("GET /a", "remove_stop_words", tools={"*": {"read": True}}).read
