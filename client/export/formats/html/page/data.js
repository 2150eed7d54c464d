// The data that html.c wrote, and sums over a selection of it. The page's scripts are joined in the order of
// client/local.am, and share one scope.
/* exported data, selection, UNIT_OTHERS, CALLS, subjects, holes, trees, isNarrowed, isInStretch, isOfUnit, eachCell,
   seriesBy, tallyBy, groupName, groupOf, bucketOf, pathOf, selectedHoles, selectedWaits, sumOf, commandCells,
   everything, allUnits, floods, thinnedBy, thinnedCount, thinnedTest, byItemAndUnit */
'use strict';

const data = JSON.parse(document.getElementById('data').textContent);

const UNIT_OTHERS = 0;
const CALLS = 0; // the group of all system calls
const BUCKET_BITS = 7;
const NODE_KINDS = ['label', 'user', 'inlined', 'kernel', 'unknown', 'others'];

// The bins from `from` up to but not including `to`. A `unit` or `group` of null stands for all.
const selection = { from: 0, to: data.bins, unit: null, group: null };

const subjects = data.subjects.map(key => key && { isSpan: key[0] === 's', name: key.slice(1) || '(others)' });

const holes = data.holes.map(([where, since, until, lost, isUncounted]) => ({
  where, lost, isUncounted,
  since: since === null ? -Infinity : since,
  until: until === null ? Infinity : until,
})).sort((a, b) => a.since - b.since);

// What was thinned out. A unit without a name has joined the others since.
const floods = data.floods.map(([subject, unit, since, until, count]) =>
  ({ subject, unit: data.units[unit] === null ? UNIT_OTHERS : unit, since, until, count }));

function readTree({ names, nodes: numbers, cells }) {
  const nodes = [{ id: 0, name: 'all', kind: 'label', children: [] }];

  for (let at = 0; at < numbers.length; at += 4) {
    const [parent, name, kind, isPartial] = numbers.slice(at, at + 4);
    const node = { id: nodes.length, parent: nodes[parent], name: names[name], kind: NODE_KINDS[kind], isPartial,
                   children: [] };

    nodes.push(node);
    node.parent.children.push(node);
  }
  return { nodes, cells };
}

const trees = { failures: readTree(data.failures), commands: readTree(data.commands),
                running: readTree(data.running), waiting: readTree(data.waiting) };

// Its ancestors below the root, and itself.
function pathOf(node) {
  const path = [];

  for (; node.parent; node = node.parent)
    path.push(node);
  return path.reverse();
}

const groupOf = item => item >> BUCKET_BITS;
// Bucket N has the durations from 2^(N-1) to 2^N - 1 ns.
const bucketOf = item => item & (1 << BUCKET_BITS) - 1;
const groupName = group => group === CALLS ? 'system calls' : subjects[group].name;
const sumOf = numbers => numbers.reduce((sum, number) => sum + number, 0);

const everything = () => true;
const isNarrowed = () => selection.from > 0 || selection.to < data.bins;
const isInStretch = bin => bin >= selection.from && bin < selection.to;
const isOfUnit = unit => selection.unit === null || unit === selection.unit;
const isSelected = (unit, bin) => isOfUnit(unit) && isInStretch(bin);

// Calls visit(item, unit, bin, count, amount) for the cells for which wanted(unit, bin) holds.
function eachCell(cells, wanted, visit) {
  for (let at = 0; at < cells.length; at += 5)
    if (wanted(cells[at + 1], cells[at + 2]))
      visit(cells[at], cells[at + 1], cells[at + 2], cells[at + 3], cells[at + 4]);
}

// Adds up the cells by keyOf(item, unit), and leaves out those for which that is undefined.
function tallyBy(cells, keyOf, wanted = isSelected) {
  const rows = new Map();

  eachCell(cells, wanted, (item, unit, bin, count, amount) => {
    const key = keyOf(item, unit);

    if (key === undefined)
      return;
    if (!rows.has(key))
      rows.set(key, { key, item, unit, count: 0, amount: 0, firstBin: bin });
    const row = rows.get(key);

    row.count += count;
    row.amount += amount;
    row.firstBin = Math.min(row.firstBin, bin);
  });
  return [...rows.values()].sort((a, b) => b.count - a.count || a.firstBin - b.firstBin || a.item - b.item);
}

// The counts in each bin of all time, for each of the keys.
function seriesBy(cells, keyOf, keys, wanted = isOfUnit) {
  const series = new Map(keys.map(key => [key, new Array(data.bins).fill(0)]));

  eachCell(cells, wanted, (item, unit, bin, count) => {
    const counts = series.get(keyOf(item, unit));

    if (counts)
      counts[bin] += count;
  });
  return series;
}

// As in `query`, a gap or a flood counts whole in any stretch that it reaches into.
const reachesStretch = ({ since, until }) => (selection.to === data.bins || since < selection.to * data.width) &&
  (selection.from === 0 || until >= selection.from * data.width);

const selectedHoles = () => holes.filter(reachesStretch);

// The lines that were thinned out of the stretch, by keyOf(flood).
function thinnedBy(keyOf, wanted = isOfUnit) {
  const sums = new Map();

  for (const flood of floods.filter(each => wanted(each.unit) && reachesStretch(each)))
    sums.set(keyOf(flood), (sums.get(keyOf(flood)) || 0) + flood.count);
  return sums;
}

const thinnedCount = () => thinnedBy(() => 0).get(0) || 0;

// Returns a function that tells whether a row of failures or commands may lack lines that were thinned out.
function thinnedTest({ nodes }) {
  const sums = thinnedBy(flood => `${flood.unit} ${subjects[flood.subject].name}`);

  return row => sums.has(`${row.unit} ${pathOf(nodes[row.item])[0].name}`);
}

// The slowest of the selection, as far down as none is missing.
function selectedWaits() {
  const { floors, waits, strings } = data.slowest;
  const isWanted = ([group, unit, bin]) =>
    (selection.group === null || group === selection.group) && isSelected(unit, bin);
  const floor = floors.filter(isWanted).reduce((highest, each) => Math.max(highest, each[3]), 0);

  const listed = waits.filter(wait => isWanted(wait) && wait[3] >= floor)
    .sort((a, b) => b[3] - a[3] || a[5] - b[5]).slice(0, data.listed)
    .map(([, unit, , duration, subject, time, pid, ...texts]) => {
      const [comm, object, result, stack] = texts.map(id => strings[id]);

      return { unit, duration, time, pid, comm, object, result, stack, name: subjects[subject].name };
    });

  return { listed, floor, isShort: floor > 0 && listed.length < data.listed };
}

// A stream with both kinds of event has each command twice, and only the system calls have the arguments.
const commandCells = (() => {
  const { nodes, cells } = trees.commands, kept = [];
  const isTracepoint = node => node.name.startsWith('sched:');

  if (nodes[0].children.every(isTracepoint))
    return cells;
  eachCell(cells, everything, (...cell) => isTracepoint(pathOf(nodes[cell[0]])[0]) || kept.push(...cell));
  return kept;
})();

const allUnits =
  [...new Set([...tallyBy(data.events, (item, unit) => unit, everything), ...floods].map(row => row.unit))];
const byItemAndUnit = (item, unit) => item * 65536 + unit;
