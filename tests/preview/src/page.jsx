// Turns a dashboard's JSON into a scene, which runs its variables, queries, transformations and field settings.
import { DataFrameView, ThemeContext, createTheme, locationUtil } from '@grafana/data';
import { config } from '@grafana/runtime';
import * as scenes from '@grafana/scenes';
import { GlobalStyles, PortalContainer } from '@grafana/ui';
import { createRoot } from 'react-dom/client';
import { BrowserRouter } from 'react-router-dom';

import { measure } from './measure.js';
import { registerPanels, shown } from './panels.jsx';
import { startServices } from './server.js';

// In pixels. Above the grid are Grafana's two bars and the variables.
const [BARS, GRID_TOP, GRID_STEP, MENU_WIDTH] = [80, 144, 38, 300];

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function until(done, what) {
  for (let tries = 0; tries < 1800; tries++) {
    await pause(100);
    if (done()) return;
  }
  throw new Error(`The ${what} did not finish.`);
}

/** Waits until the page has stopped changing: graphs and tables draw again once they know their size. */
async function settled() {
  let hasChanged = true;
  new MutationObserver(() => (hasChanged = true)).observe(document.body, { subtree: true, childList: true, attributes: true });
  while (hasChanged) {
    hasChanged = false;
    await pause(300);
    await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
  }
}

function variable({ type, name, label, query, current = {}, multi, ...rest }) {
  const { includeAll, allValue, datasource, refresh, sort, regex, hide, skipUrlSync } = rest;
  const common = { name, label, hide, skipUrlSync, value: current.value ?? '', text: current.text ?? '' };
  const choice = { ...common, query, isMulti: multi, includeAll, allValue, defaultToAll: Boolean(includeAll) };
  if (type === 'datasource') return new scenes.DataSourceVariable({ ...common, pluginId: query });
  if (type === 'query') return new scenes.QueryVariable({ ...choice, datasource, refresh, sort, regex: regex ?? '' });
  if (type === 'constant') return new scenes.ConstantVariable({ ...common, value: query });
  throw new Error(`The preview has no variables of type ${type}.`);
}

/** The panels and rows to draw, from top to bottom. `rows` is first (the first screen), saved or all. */
function* chosen(panels, rows) {
  let shift = 0; // by the rows that were opened above
  for (const panel of panels) {
    if (rows === 'first' && GRID_TOP + panel.gridPos.y * GRID_STEP >= innerHeight) return;
    const members = rows === 'all' ? (panel.panels ?? []) : [];
    yield [{ ...panel, collapsed: panel.collapsed && !members.length }, panel.gridPos.y + shift];
    for (const member of members) yield [member, member.gridPos.y + shift];
    shift += Math.max(0, ...members.map(({ gridPos }) => gridPos.y + gridPos.h - 1 - panel.gridPos.y));
  }
}

function gridItem([panel, y]) {
  if (panel.type === 'row') return new scenes.SceneGridRow({ title: panel.title, y, isCollapsed: panel.collapsed });
  const { title, description, options = {}, fieldConfig = { defaults: {}, overrides: [] } } = structuredClone(panel);
  // JSON has no -Infinity, so the lowest step is written as null.
  for (const steps of [fieldConfig.defaults.thresholds?.steps ?? []]) if (steps.length) steps[0].value = -Infinity;
  const { datasource, targets: queries = [], interval: minInterval, maxDataPoints, transformations = [] } = panel;
  const runner = new scenes.SceneQueryRunner({
    datasource,
    queries,
    minInterval,
    maxDataPoints,
    maxDataPointsFromWidth: true,
  });
  const $data = queries.length ? new scenes.SceneDataTransformer({ $data: runner, transformations }) : undefined;
  const body = new scenes.VizPanel({
    key: `panel-${panel.id}`,
    pluginId: panel.type,
    title,
    description,
    options,
    fieldConfig,
    $data,
  });
  const { x, w: width, h: height } = panel.gridPos;
  return new scenes.SceneGridItem({ x, y, width, height, body });
}

async function draw() {
  const { dashboard, menu, rows } = await (await fetch('/job.json')).json();
  const theme = createTheme({ colors: { mode: new URLSearchParams(location.search).get('theme') ?? 'dark' } });
  Object.assign(config, { theme2: theme, theme: theme.v1 });
  locationUtil.initialize({ config, getTimeRangeForUrl: () => ({}), getVariablesUrlParams: () => ({}) });
  startServices();
  registerPanels();

  const variables = dashboard.templating.list.map(variable);
  const layers = (dashboard.annotations?.list ?? []).map(
    (query) => new scenes.dataLayers.AnnotationsDataLayer({ name: query.name, query, isEnabled: query.enable, isHidden: query.hide }),
  );
  const scene = new scenes.EmbeddedScene({
    $data: new scenes.SceneDataLayerSet({ layers }),
    $timeRange: new scenes.SceneTimeRange(dashboard.time),
    $variables: new scenes.SceneVariableSet({ variables }),
    controls: [new scenes.VariableValueSelectors({}), new scenes.SceneDataLayerControls()],
    body: new scenes.SceneGridLayout({ children: [] }),
  });
  window.__grafanaSceneContext = scene;
  new scenes.UrlSyncManager().initSync(scene);
  createRoot(document.getElementById('root')).render(
    <BrowserRouter>
      <ThemeContext.Provider value={theme}>
        <GlobalStyles />
        <PortalContainer />
        <div style={{ padding: 16, paddingLeft: 16 + (menu ? MENU_WIDTH : 0), minHeight: '100vh', display: 'grid', grid: 'auto 1fr / 100%' }}>
          <h4 style={{ height: BARS - 16, margin: 0 }}>{dashboard.title}</h4>
          <scene.Component model={scene} />
        </div>
      </ThemeContext.Provider>
    </BrowserRouter>,
  );

  await until(() => scene.isActive && !variables.some((one) => one.state.loading), 'variables');
  const items = [...chosen(dashboard.panels, rows)].map(gridItem);
  scene.setState({ body: new scenes.SceneGridLayout({ children: items }) });

  const panels = items.map((item) => item.state.body).filter(Boolean);
  const result = (owner) => owner.state.data;
  const element = (panel) => document.querySelector(`[data-viz-panel-key="${panel.state.key}"]`);
  const hasAnswer = (owner) => !owner || ['Done', 'Error'].includes(result(owner)?.state);
  const hasFailed = (panel) => element(panel)?.querySelector('[role=alert]');
  const isDrawn = (panel) => shown.has(panel.getLegacyPanelId()) || hasFailed(panel);
  await until(() => layers.every(hasAnswer), 'annotations');
  await until(() => panels.every((panel) => hasAnswer(panel.state.$data) && isDrawn(panel)), 'panels');
  await document.fonts.ready;
  await settled();

  return {
    title: dashboard.title,
    height: document.documentElement.scrollHeight,
    variables: Object.fromEntries(variables.map(({ state }) => [state.name, state.value])),
    annotations: layers.flatMap((layer) =>
      result(layer).series.flatMap((frame) =>
        new DataFrameView(frame).map(({ time, title, text }) => ({ layer: layer.state.name, time, title, text })),
      ),
    ),
    panels: panels.map((panel) => ({
      title: panel.interpolate(panel.state.title),
      type: panel.state.pluginId,
      ...shown.get(panel.getLegacyPanelId()),
      ...measure(element(panel)),
      errors: hasFailed(panel)
        ? ['It could not be drawn.']
        : (panel.state.$data?.state.data.errors ?? []).map((error) => error.message),
    })),
  };
}

window.__grafana_public_path__ = '/public/';
window.settled = settled;
window.report = draw();
