// A flame graph that hangs from its root. Click or Enter zooms, the arrow keys move, and Escape zooms out.
/* global trees, pathOf, tallyBy, sumOf, byId, element, offer, counted, durationText, callName */
/* exported flames */
'use strict';

const flames = (() => {
  const ROW_PIXELS = 19;
  const SHARE_MIN = 0.001;
  const KEY = [['user', 'program'], ['inlined', 'inlined'], ['kernel', 'kernel'], ['unknown', 'no symbol']];
  const HELP = `Callers are above. Frames under ${100 * SHARE_MIN}% show when you zoom: click or Enter. ` +
    'The arrow keys move, Esc zooms out.';

  const nameOf = node => node.kind === 'others' ? '(rarer stacks)' : node.name;

  // Different events, and different kinds of wait, make no sum. So a graph shows one group of the root's children.
  function groupsOf(root, isWaiting) {
    const groups = new Map();

    for (const node of root.children) {
      const name = isWaiting && node.name.startsWith('syscall:') ? 'system calls' : nameOf(node);

      groups.set(name, [...groups.get(name) || [], node]);
    }
    const isUsual = name => Number(/^(system calls|cpu-clock|task-clock|cycles|cpu-cycles)\b/.test(name));

    return [...groups].sort(([a], [b]) => isUsual(b) - isUsual(a));
  }

  function flame(id, isWaiting) {
    const { nodes, cells } = trees[id], root = nodes[0], section = byId(id);
    const canvas = section.querySelector('.flame'), details = section.querySelector('.frame-details');
    const groups = groupsOf(root, isWaiting);
    let [group] = groups, zoomed = root, boxes = [], counts, amounts;

    const weight = node => (isWaiting ? amounts : counts)[node.id];
    const weightText = node => isWaiting
      ? `${durationText(amounts[node.id])} in ${counted(counts[node.id], 'wait')}` : counted(counts[node.id], 'sample');
    const describe = node => `${nameOf(node)}: ${node.isPartial ? 'at least ' : ''}${weightText(node)}, ` +
      `${(100 * weight(node) / weight(root)).toFixed(1)}%`;

    function childrenOf(node) {
      const [name, tops] = group;

      return node !== root ? node.children : name === 'system calls' ? tops : tops.flatMap(top =>
        top.children.length ? top.children : [top]);
    }

    function weigh() {
      counts = new Float64Array(nodes.length);
      amounts = new Float64Array(nodes.length);
      for (const row of tallyBy(cells, item => item)) {
        counts[row.key] = row.count;
        amounts[row.key] = row.amount;
      }
      for (let at = nodes.length - 1; at > 0; at--) {
        counts[nodes[at].parent.id] += counts[at];
        amounts[nodes[at].parent.id] += amounts[at];
      }
      for (const sums of [counts, amounts])
        sums[0] = sumOf(group[1].map(node => sums[node.id]));
    }

    function layOut() {
      const path = [root, ...pathOf(zoomed).filter(node => node.parent !== root || childrenOf(root).includes(node))];

      boxes = [];
      path.forEach((node, row) => boxes.push({ node, row, left: 0, width: 1, parent: boxes[row - 1] }));
      for (let at = boxes.length - 1; at < boxes.length; at++) {
        const parent = boxes[at];
        let { left } = parent;

        for (const node of [...childrenOf(parent.node)].sort((a, b) => weight(b) - weight(a) || a.id - b.id)) {
          const width = weight(node) / weight(zoomed);

          if (width >= SHARE_MIN)
            boxes.push({ node, row: parent.row + 1, left, width, parent });
          left += width;
        }
      }
      return path.length - 1;
    }

    function showKey() {
      const kinds = new Set(boxes.map(box => box.node.kind));

      details.replaceChildren(
        ...KEY.filter(([kind]) => kinds.has(kind)).map(([kind, text]) => element('span', `key ${kind}`, text)),
        element('span', 'quiet', boxes.length ? HELP : 'None in this selection.'));
    }

    function zoom(node) {
      zoomed = node;
      paint();
      boxes.find(box => box.node === node).button.focus({ preventScroll: true });
    }

    function onKey(event, at) {
      const box = boxes[at], inRow = other => other && other.row === box.row ? other : box;
      const next = { ArrowLeft: inRow(boxes[at - 1]), ArrowRight: inRow(boxes[at + 1]), ArrowUp: box.parent || box,
                     ArrowDown: boxes.find(other => other.parent === box) || box }[event.key];

      if (event.key === 'Escape')
        zoom(root);
      if (!next)
        return;
      event.preventDefault();
      next.button.focus();
    }

    function buttonFor(box, at, zoomedRow) {
      const { node } = box;
      const button = element('button', node.kind + (box.row < zoomedRow ? ' ancestor' : ''),
        box.width > 0.015 && (node.parent === root ? callName(nameOf(node)) : nameOf(node)));
      const showDetails = () => details.replaceChildren(element('span', 'code', describe(node)));

      Object.assign(button.style,
        { left: `${100 * box.left}%`, width: `${100 * box.width}%`, top: `${box.row * ROW_PIXELS}px` });
      button.tabIndex = at ? -1 : 0;
      button.title = element('span', '', describe(node)).textContent;
      button.setAttribute('aria-label', button.title);
      button.onclick = () => zoom(node);
      button.onkeydown = event => onKey(event, at);
      button.onfocus = button.onpointerenter = showDetails;
      box.button = button;
      return button;
    }

    function paint() {
      if (!weight(zoomed))
        zoomed = root;
      const zoomedRow = layOut(), buttons = new DocumentFragment();

      if (!weight(root))
        boxes = [];
      boxes.forEach((box, at) => buttons.append(buttonFor(box, at, zoomedRow)));
      canvas.replaceChildren(buttons);
      canvas.style.height = `${boxes.length && (boxes[boxes.length - 1].row + 1) * ROW_PIXELS}px`;
      showKey();
    }

    function draw() {
      weigh();
      section.querySelector('h2').textContent =
        isWaiting ? 'Where it waited' : /clock|cycles/.test(group[0]) ? 'Where it ran' : 'Where it happened';
      section.querySelector('.heading p').replaceChildren(
        element('span', '', `${weightText(root)}${isWaiting ? ' with a stack' : ''} (${group[0]})`));
      paint();
    }

    if (!group)
      return null;
    section.hidden = false;
    canvas.onpointerleave = showKey;
    offer(section.querySelector('select'), groups.map(each => [each, each[0]]), chosen => {
      group = chosen;
      zoomed = root;
      draw();
    });
    return draw;
  }

  const graphs = [flame('running', false), flame('waiting', true)].filter(Boolean);

  return { draw: () => graphs.forEach(draw => draw()) };
})();
