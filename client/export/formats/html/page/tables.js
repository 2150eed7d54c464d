// The lists: failures, the slowest waits, commands, units, events and gaps.
/* global data, selection, subjects, holes, trees, pathOf, tallyBy, seriesBy, isInStretch, selectedHoles,
   selectedWaits, groupName, groupOf, commandCells, byId, element, barChart, countText, counted, durationText,
   timeText, unitName, callName, narrow, everything, allUnits, plain, dateText, spansDays, floods, thinnedBy,
   thinnedTest, byItemAndUnit */
/* exported tables */
'use strict';

const tables = (() => {
  const ROWS = 10;
  const MORE_ROWS = 100;
  const SPARK_BARS = 32;
  const hasUnits = allUnits.length > 1;
  const rowLimits = new Map();

  // `columns` are [heading, class, the cell's content for a row], or false for one that is not wanted.
  function fill(id, rows, columns, prepare = () => {}) {
    const limit = rowLimits.get(id) || ROWS, shown = rows.slice(0, limit), wanted = columns.filter(Boolean);
    const holder = byId(id).querySelector('.rows');
    const more = element('button', 'link more', `Show more (${countText(rows.length - limit)} left)`);

    prepare(shown);
    more.onclick = () => {
      rowLimits.set(id, limit + MORE_ROWS);
      fill(id, rows, columns, prepare);
      const row = holder.querySelector('tbody').children[limit];

      row.tabIndex = -1;
      row.focus();
    };
    byId(id).hidden = false;
    holder.replaceChildren(!rows.length ? element('p', 'quiet', 'None in this selection.') : element('table', '',
      element('thead', '', element('tr', '', ...wanted.map(([heading, className]) =>
        element('th', className.includes('number') ? 'number' : 'short', heading)))),
      element('tbody', '', ...shown.map(row => element('tr', '', ...wanted.map(([, className, content]) =>
        element('td', className, content(row))))))));
    if (rows.length > limit)
      holder.append(more);
  }

  // Gives each row `counts`, for a small chart of all time.
  const withSeries = (cells, keyOf, wanted) => rows => {
    const series = seriesBy(cells, keyOf, rows.map(row => row.key), wanted);

    for (const row of rows)
      row.counts = series.get(row.key);
  };

  function spark(row) {
    const size = Math.ceil(data.bins / SPARK_BARS), bars = new Array(Math.ceil(data.bins / size)).fill(0);

    row.counts.forEach((count, bin) => { bars[Math.floor(bin / size)] += count; });
    return barChart(bars, 'spark', 1);
  }

  function unitButton(unit, text = unitName(unit)) {
    const button = element('button', 'link', text);

    button.title = plain(unitName(unit));
    button.onclick = () => {
      narrow({ unit });
      byId('unit').focus();
    };
    return button;
  }

  function countColumn(heading, tree) {
    const isThinned = thinnedTest(tree);

    return [heading, 'number',
            row => (tree.nodes[row.item].isPartial || isThinned(row) ? '≥ ' : '') + countText(row.count)];
  }

  // Adds a row for each key of which no line was kept, and returns the column.
  function thinnedColumn(rows, sums) {
    const keys = new Set(rows.map(row => row.key));

    rows.push(...[...sums.keys()].filter(key => !keys.has(key)).map(key => ({ key, count: 0 })));
    rows.sort((a, b) => b.count + (sums.get(b.key) || 0) - a.count - (sums.get(a.key) || 0));
    return floods.length > 0 &&
      ['Thinned out', 'number', row => sums.has(row.key) ? countText(sums.get(row.key)) : '–'];
  }

  // Of a cgroup's path, there is room only for the end.
  const unitColumn = () => hasUnits && selection.unit === null &&
    ['Unit', 'unit', row => unitButton(row.unit, unitName(row.unit).replace(/^\/.*\/(?=.)/, '…/'))];

  // The names on the way to a node. Where rare ones were gathered, the last says so.
  function namesOf(node) {
    const names = pathOf(node).map(each => each.kind === 'others' ? '(rarer ones)' : each.name);

    return [...names, '', '', ''];
  }

  function drawFailures() {
    const { nodes, cells } = trees.failures;
    const names = row => namesOf(nodes[row.item]);
    const wanted = byId('failures').querySelector('input').value;
    const rows = tallyBy(cells, byItemAndUnit).filter(row => !wanted || names(row).join(' ').includes(wanted));

    fill('failures', rows, [
      countColumn('Count', trees.failures),
      ['When', 'bad', spark],
      ['Failure', 'wide', row => {
        const [event, cause, comm, object] = names(row);

        if (/^(killed|exited) /.test(cause))
          return element('span', '', `${comm} `, element('b', 'bad', cause));
        return element('span', '', element('b', 'bad', cause), ` ${callName(event)} `,
          element('span', 'code', object), comm && element('span', 'quiet', ` in ${comm}`));
      }],
      unitColumn(),
    ], withSeries(cells, byItemAndUnit));
  }

  function waitCell(wait) {
    const words = [`${callName(wait.name)} `, element('span', 'code', wait.object),
                   /^\D/.test(wait.result) && element('b', 'bad', ` ${wait.result}`),
                   wait.comm && element('span', 'quiet', ` in ${wait.comm}`)];
    const frames = wait.stack.split('\n').filter(Boolean).map(frame => frame.split('\t'));

    if (!frames.length)
      return element('span', '', ...words);
    return element('details', '', element('summary', '', ...words),
      element('ol', 'stack code', ...frames.map(([name, place]) =>
        element('li', '', name, place && element('span', 'quiet', `  ${place}`)))),
      wait.pid >= 0 && element('span', 'quiet', `pid ${wait.pid}`));
  }

  function drawSlowest() {
    const { listed, floor, isShort } = selectedWaits();

    fill('slowest', listed, [
      ['Took', 'number', wait => element('b', '', durationText(wait.duration))],
      ['Ended', 'short quiet', wait => timeText(wait.time, Math.min(data.width, 1e6))],
      ['What', 'wide', waitCell],
      unitColumn(),
    ]);
    byId('slowest').querySelector('.heading p').replaceChildren(element('span', '',
      selection.group !== null && `Only ${groupName(selection.group)}. `,
      isShort && `The page had no room for others of up to ${durationText(floor)}.`));
    for (const first of byId('slowest').querySelectorAll('tbody tr:first-child details'))
      first.open = true;
    if (isShort && !listed.length)
      byId('slowest').querySelector('.rows').replaceChildren();
  }

  function drawCommands() {
    const { nodes } = trees.commands, section = byId('commands');
    const wanted = section.querySelector('input').value;
    const text = row => {
      const [event, program, command] = namesOf(nodes[row.item]);

      return nodes[row.item].kind === 'others' ? `${program || event} ${command}` : command;
    };
    const rows = tallyBy(commandCells, byItemAndUnit).filter(row => !wanted || text(row).includes(wanted));

    if (section.querySelector('select').value === 'time')
      rows.sort((a, b) => a.firstBin - b.firstBin || a.item - b.item);
    fill('commands', rows, [
      ['First', 'short quiet', row => timeText(row.firstBin * data.width)],
      countColumn('Runs', trees.commands),
      ['Command', 'wide code', row => element('span', 'command', text(row))],
      unitColumn(),
    ]);
  }

  function drawUnits() {
    const byUnit = (item, unit) => unit, inStretch = (unit, bin) => isInStretch(bin);
    const column = (heading, cells, text, keyOf = byUnit) => {
      const rows = new Map(tallyBy(cells, keyOf, inStretch).map(row => [row.key, row]));

      return cells.length > 0 && [heading, 'number', row => rows.has(row.key) ? text(rows.get(row.key)) : '–'];
    };
    const units = tallyBy(data.events, byUnit, inStretch);

    fill('units', units, [
      ['Unit', 'wide', row => row.key === selection.unit ? element('b', '', unitName(row.key)) : unitButton(row.key)],
      ['When', 'quiet', spark],
      ['Events', 'number', row => countText(row.count)],
      thinnedColumn(units, thinnedBy(flood => flood.unit, everything)),
      column('Failures', trees.failures.cells, row => element('span', 'bad', countText(row.count))),
      column('Commands', commandCells, row => countText(row.count)),
      column('Waited', data.latency, row => durationText(row.amount), (item, unit) =>
        selection.group === null || groupOf(item) === selection.group ? unit : undefined),
    ], withSeries(data.events, byUnit, everything));
  }

  function drawEvents() {
    const rows = tallyBy(data.events, item => item);

    fill('events', rows, [
      ['Count', 'number', row => countText(row.count)],
      thinnedColumn(rows, thinnedBy(flood => flood.subject)),
      ['When', 'quiet', spark],
      ['Event', 'wide code', row => subjects[row.key].name + (subjects[row.key].isSpan ? ' (span)' : '')],
    ], withSeries(data.events, item => item));
  }

  function drawGaps() {
    const day = time => data.hasWallClock && !spansDays && dateText(time) !== dateText(0) ? `${dateText(time)} ` : '';
    const end = (time, otherwise) => isFinite(time) ? day(time) + timeText(time, 1e6) : otherwise;
    const missing = hole => !hole.isUncounted ? counted(hole.lost, 'sample')
      : hole.lost ? `over ${counted(hole.lost, 'sample')}` : 'unknown';

    fill('gaps', selectedHoles(), [
      ['From', 'short', hole => end(hole.since, 'the start')],
      ['Until', 'short', hole => end(hole.until, 'the end')],
      ['Cause', 'wide', hole => hole.where],
      ['Missing', 'number', missing],
    ]);
  }

  function draw() {
    if (trees.failures.cells.length)
      drawFailures();
    if (data.latency.length)
      drawSlowest();
    if (commandCells.length)
      drawCommands();
    if (hasUnits)
      drawUnits();
    if (data.events.length)
      drawEvents();
    if (holes.length)
      drawGaps();
  }

  byId('failures').oninput = drawFailures;
  byId('commands').oninput = drawCommands;
  return { draw };
})();
