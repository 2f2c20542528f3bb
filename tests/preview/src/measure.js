// Reads from the drawn page what a person can see of a panel without scrolling inside it.

const SLACK = 1; // pixels, for rounding

const all = (element, selector) => [...element.querySelectorAll(selector)];
const hasOwnText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());

/** Whether the element's text lies within every box around it that cuts off what overflows. */
function isWhole(element, panel) {
  const range = document.createRange();
  range.selectNodeContents(element);
  const text = range.getBoundingClientRect();
  for (let around = element; panel.contains(around); around = around.parentElement) {
    const { overflow, textOverflow, paddingRight } = getComputedStyle(around);
    if (around !== panel && overflow === 'visible') continue;
    const right = around.getBoundingClientRect().right - (textOverflow === 'ellipsis' ? parseFloat(paddingRight) : 0);
    const box = around.getBoundingClientRect();
    const across = Math.max(box.left - text.left, text.right - right);
    const down = Math.max(box.top - text.top, text.bottom - box.bottom);
    if (across > SLACK || down > text.height / 4) return false; // a line is higher than its letters
  }
  return true;
}

export function measure(panel) {
  const texts = all(panel, '*').filter((one) => hasOwnText(one) && one.checkVisibility() && !one.closest('svg'));
  const scrollers = all(panel, 'div').filter((one) => /auto|scroll/.test(getComputedStyle(one).overflow));
  const hidden = (size) => Math.max(0, ...scrollers.map((one) => one[`scroll${size}`] - one[`client${size}`]));
  const rows = all(panel, '[role=row]').map((row) => all(row, '[role=cell]'));
  return {
    bottom: Math.ceil(panel.getBoundingClientRect().bottom + scrollY),
    hidden: { right: hidden('Width'), below: hidden('Height') },
    clipped: texts.filter((one) => !isWhole(one, panel)).map((one) => one.textContent),
    visibleRows: rows
      .filter((cells) => cells.length && texts.every((one) => !cells[0].parentElement.contains(one) || isWhole(one, panel)))
      .map((cells) => cells.map((cell) => cell.textContent)),
    footer: all(panel, '[data-testid=table-footer]').flatMap((row) =>
      [...row.children].map((cell) => cell.textContent),
    ),
    legend: all(panel, 'table tr').map((row) => [...row.children].map((cell) => cell.textContent.trim())),
  };
}
