// Bundles the page and starts Chromium, once. Then it draws a dashboard for each line of JSON on standard input, and
// answers with a line of JSON. browser.py starts it, with NODE_PATH naming the installed packages.
const { readFileSync } = require('node:fs');
const { createServer } = require('node:http');
const { basename, extname, join } = require('node:path');
const { createInterface } = require('node:readline');

const { build } = require('esbuild');
const { chromium } = require('playwright-core');

const PACKAGES = process.env.NODE_PATH;
const FONTS = '/usr/share/fonts/opentype/inter';
const PATIENCE = 300_000;
const PAGE = `<!doctype html><meta charset="utf-8"><link rel="stylesheet" href="/page.css">
<body style="margin: 0"><div id="root"></div><script src="/page.js"></script>`;

async function bundle() {
  // The ES modules of these packages rely on webpack's handling of default imports.
  const commonJS = (name) => [`@grafana/${name}`, join(PACKAGES, `@grafana/${name}/dist/cjs/index.cjs`)];
  const { outputFiles } = await build({
    entryPoints: [join(__dirname, 'src/page.jsx')],
    outfile: 'page.js',
    write: false,
    bundle: true,
    minifyWhitespace: true,
    nodePaths: [PACKAGES],
    absWorkingDir: PACKAGES,
    jsx: 'automatic',
    loader: { '.ttf': 'empty' },
    define: { 'process.env.NODE_ENV': '"production"', global: 'window' },
    banner: { js: 'var process = { env: {} };' },
    alias: {
      '@grafana/schema/dist': join(PACKAGES, '@grafana/schema/dist'), // scenes imports these without an extension
      ...Object.fromEntries(['data', 'ui', 'runtime'].map(commonJS)),
      'react-router-dom-v5-compat': 'react-router-dom', // one router for all packages
    },
    logLevel: 'error',
  });
  return Object.fromEntries(outputFiles.map((file) => [extname(file.path), file.contents]));
}

/** The type and the body of the answer to one request of the page. */
async function answer(request, files, job) {
  const { pathname } = new URL(request.url, 'http://127.0.0.1');
  if (pathname.startsWith('/prometheus/')) {
    const reply = await fetch(job.prometheus + request.url.slice('/prometheus'.length));
    return ['application/json', await reply.text()];
  }
  if (pathname.includes('/fonts/')) return ['font/otf', readFileSync(join(FONTS, `${basename(pathname, '.woff2')}.otf`))];
  if (pathname.startsWith('/public/')) return ['image/svg+xml', readFileSync(join(PACKAGES, '@grafana/ui/dist', pathname))];
  if (pathname === '/page.js') return ['text/javascript', files['.js']];
  if (pathname === '/page.css') return ['text/css', files['.css']];
  return pathname === '/job.json' ? ['application/json', JSON.stringify(job)] : ['text/html', PAGE];
}

async function draw(page, address, { query, width, height, picture }) {
  await page.setViewportSize({ width, height });
  await page.goto(`${address}/?${query}`);
  const report = await page.evaluate(() => window.report);
  if (picture) {
    await page.setViewportSize({ width, height: picture.height ?? report.height });
    await page.evaluate(() => window.settled());
    await page.screenshot({ path: picture.path });
  }
  return report;
}

async function main() {
  // No name resolves, so nothing is loaded from outside. Playwright turns off background networking itself.
  const args = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1', '--disable-gpu', '--disable-quic'];
  const options = { executablePath: process.argv[2], args, chromiumSandbox: process.getuid() !== 0, timeout: PATIENCE };
  const [files, browser] = await Promise.all([bundle(), chromium.launch(options)]);
  let job;
  const server = createServer({ maxHeaderSize: 2 ** 20 }, (request, response) =>
    answer(request, files, job).then(
      ([type, body]) => {
        const cache = /javascript|font|svg/.test(type) ? 'max-age=86400' : 'no-store';
        response.writeHead(200, { 'content-type': type, 'cache-control': cache }).end(body);
      },
      (error) => response.writeHead(404).end(JSON.stringify({ error: error.message })),
    ),
  );
  await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve));
  const page = await browser.newPage({ timezoneId: 'UTC', locale: 'en-US' });
  page.setDefaultTimeout(PATIENCE);
  page.on('pageerror', (error) => console.error(error.stack));
  page.on('console', (line) => line.type() === 'error' && !line.text().includes('404') && console.error(line.text()));
  for await (const line of createInterface({ input: process.stdin })) {
    job = JSON.parse(line);
    const report = await draw(page, `http://127.0.0.1:${server.address().port}`, job).catch((error) => ({
      failure: error.message,
    }));
    console.log(JSON.stringify(report));
  }
  await browser.close();
  server.close();
}

main();
