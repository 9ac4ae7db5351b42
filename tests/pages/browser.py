"""What the tests of the pages ask of a browser."""

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)

COLORS = """canvas => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""

_CRAMPED = """() => {
    const boxes = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const node = walker.currentNode, range = new Range();
        range.selectNode(node);
        if (node.data.trim() && node.parentElement.checkVisibility())
            for (const box of range.getClientRects()) boxes.push({box, node});
    }
    const overlap = (a, b, from, to) => Math.min(a[to], b[to]) - Math.max(a[from], b[from]);
    const touches = (a, b) => a.node !== b.node && overlap(a.box, b.box, "top", "bottom") > 4
        && overlap(a.box, b.box, "left", "right") > (a.node.parentElement.closest(".range") ? -3 : 1);
    return boxes.filter(a => a.box.right > innerWidth + 1 || boxes.some(b => touches(a, b)))
        .map(({node}) => node.data);
}"""


def cramped_texts(page):
    """Those that run off the screen or into another."""
    return page.evaluate(_CRAMPED)


def tile(page, name):
    return page.locator("#tiles div", has_text=name).locator("dd")
