// The heat maps: one of the calls and spans that are lines, and one of what a metric's histogram counted.
/* global data, selection, isOfUnit, eachCell, everything, groupOf, bucketOf, byId, element, graphic, offer, countText,
   durationText, timeText */
/* exported heatMaps */
'use strict';

const heatMaps = (() => {
  const LEVELS = 5;
  const OCTAVES_MIN = 6;
  const LABEL_PIXELS = 14;

  const rangeText = ({ low, high }) =>
    isFinite(high) ? `${durationText(low)} to ${durationText(high)}` : `over ${durationText(low)}`;

  // read() gives the tiles: `count` durations from `low` to `high` ns, in the bins `from` to `to`.
  function heatMap(id, read, describe) {
    const lane = byId(id), key = byId(`${id}-key`);
    let tiles = [], bottom, octaves;

    // A histogram's first bucket begins at 0, and its last has no end.
    const floorOf = tile => Math.log2(tile.low || Math.min(Math.max(tile.high, 1), 2 ** 62) / 2);
    const ceilingOf = tile => tile.high > tile.low && isFinite(tile.high) ? Math.log2(tile.high) : floorOf(tile) + 1;
    const highestOf = (measure, least) => tiles.reduce((highest, tile) => Math.max(highest, measure(tile)), least);

    // Round durations, as many as have room.
    function labels() {
      const decade = Math.log2(10) * lane.clientHeight / octaves, made = [];

      for (let power = 0; power < 20; power += decade < LABEL_PIXELS ? 3 : 1)
        for (const duration of (decade > 2.5 * LABEL_PIXELS ? [1, 3] : [1]).map(factor => factor * 10 ** power)) {
          const share = (Math.log2(duration) - bottom) / octaves, label = element('small', '', durationText(duration));

          label.style.bottom = `${100 * share}%`;
          if (share >= 0 && share < 0.97)
            made.push(label);
        }
      return made;
    }

    function draw() {
      tiles = read();
      bottom = tiles.length ? -highestOf(tile => -floorOf(tile), -Infinity) : 19;
      octaves = highestOf(tile => ceilingOf(tile) - bottom, OCTAVES_MIN);
      const highest = highestOf(tile => tile.count, 1), paths = new Array(LEVELS).fill('');

      // The scale is logarithmic, so that one slow call shows beside a million fast ones.
      for (const tile of tiles)
        paths[highest > 1 ? Math.round((LEVELS - 1) * Math.log(tile.count) / Math.log(highest)) : 2] +=
          `M${tile.from} ${bottom + octaves - ceilingOf(tile)}H${tile.to + 1}V${bottom + octaves - floorOf(tile)}` +
          `H${tile.from}z`;
      lane.hidden = key.hidden = false;
      lane.lastElementChild.replaceWith(
        graphic('svg', { viewBox: `0 0 ${data.bins} ${octaves}`, preserveAspectRatio: 'none',
                         'shape-rendering': 'crispEdges', 'aria-hidden': true },
          ...paths.map((d, level) => graphic('path', { d, style: `fill: var(--heat-${level})` }))));
      lane.querySelector('.scale').replaceChildren(...labels());
      key.querySelector('.levels').replaceChildren('1 ', ...paths.map((d, level) =>
        Object.assign(element('i'), { style: `background: var(--heat-${level})` })),
      ` ${countText(highest)} in a cell`);
    }

    // The tip's lines for a pointer that is over this map, or else null.
    function linesAt(event, bin) {
      const box = lane.getBoundingClientRect();
      const height = bottom + (box.bottom - event.clientY) / box.height * octaves;

      if (event.clientY < box.top || event.clientY >= box.bottom)
        return null;
      return tiles.filter(tile => tile.from <= bin && bin <= tile.to && floorOf(tile) <= height &&
        height < ceilingOf(tile)).map(tile => `${countText(tile.count)} took ${rangeText(tile)}${describe(tile)}`);
    }

    return { draw, linesAt, tiles: () => tiles };
  }

  function lineTiles() {
    const tiles = new Map();

    eachCell(data.latency, isOfUnit, (item, unit, bin, count) => {
      const bucket = bucketOf(item), place = bucket * data.bins + bin;

      if (selection.group !== null && groupOf(item) !== selection.group)
        return;
      if (!tiles.has(place))
        tiles.set(place, { low: Math.floor(2 ** (bucket - 1)), high: 2 ** bucket, from: bin, to: bin, count: 0 });
      tiles.get(place).count += count;
    });
    return [...tiles.values()];
  }

  const buckets = data.histograms.buckets.map(text => {
    const [, low, high, name] = /^(\S+) (\S+) (.*)$/s.exec(text || '0 0 ');

    return { name, low: Number(low.replace('inf', 'Infinity')), high: Number(high.replace('inf', 'Infinity')) };
  });
  const metrics = [...new Set(buckets.slice(1).map(bucket => bucket.name))];
  let [metric] = metrics;

  // A metric's line tells what it gained in the session's interval, whose length the stream does not give. The usual
  // distance between the lines stands for it.
  function metricTiles() {
    const seen = new Set(), tiles = [];

    eachCell(data.histograms.cells, everything, (item, unit, bin) => seen.add(bin));
    const bins = [...seen].sort((a, b) => a - b), distances = bins.map((bin, at) => bin - (at ? bins[at - 1] : -1));
    const usual = [...distances].sort((a, b) => a - b)[bins.length >> 1];
    const lengths = new Map(bins.map((bin, at) => [bin, distances[at] <= usual + 1 ? distances[at] : usual]));

    eachCell(data.histograms.cells, everything, (item, unit, bin, count) => {
      if (buckets[item].name === metric && isFinite(buckets[item].low))
        tiles.push({ ...buckets[item], from: bin + 1 - lengths.get(bin), to: bin, count });
    });
    return tiles;
  }

  const ofLines = heatMap('heat', lineTiles, () => '');
  const ofMetric = heatMap('metric-heat', metricTiles,
    tile => `, in the interval that ended at ${timeText(tile.to * data.width)}`);
  const maps = [data.latency.length && ofLines, metrics.length && ofMetric].filter(Boolean);

  function nameMetric() {
    byId('metric-name').replaceChildren(
      element('span', '', metric.replace(/^perfstream_|_seconds$/g, '').replace(/_/g, ' ')));
    byId('only-metric').replaceChildren(element('span', '', metrics.length === 1 && metric));
  }

  offer(byId('metric'), metrics.map(name => [name, name]), name => {
    metric = name;
    nameMetric();
    ofMetric.draw();
  });
  if (metrics.length)
    nameMetric();
  return maps;
})();
